"""Which documents a question names. No I/O.

A document is known by its file's name, its title, and the capitalised words of its opening, where a contract
has its parties and a filing its company. A question names it by sharing words with those that are rare in the
language and that few other documents open with.
"""

from leafscar.search.retrieval.names.choice import choose
from leafscar.search.retrieval.names.question import WEIGHED, Question, likeliest
from leafscar.search.retrieval.names.weights import NAMED, Match

__all__ = ["NAMED", "WEIGHED", "Match", "Question", "choose", "likeliest"]
