"""A search of several hops with no model.

A question that takes two hops names something that one passage describes, and that passage names what
the next describes. So: search for the question, take the names that the best passages add, search for
those with what the passages left unanswered, and rank the chains that result.
"""

from leafscar.search.policies.builtin.policy import Builtin

__all__ = ["Builtin"]
