"""A passage as each index takes it."""

from leafscar.harness.view import passage_text
from leafscar.v1.common_pb2 import Passage


def in_context(passage: Passage) -> str:
    """Its text, under the headings and the table header that it does not open with itself.

    An excerpt goes without the title: that is the same for all of a long document, and would blur its parts.
    """
    opening = passage.text[:600]
    above = [
        line for line in (*passage.parents, passage.section, passage.table_header) if line not in opening
    ]
    if not passage.excerpt:
        above = [line for line in above if line != passage.title]
    return "\n".join([*above, passage.text if passage.excerpt else passage_text(passage)])


def embedded(passage: Passage) -> str:
    """A stored passage of release 0.1.0 has no gap, and its vector is of the text as a model reads it."""
    return in_context(passage) if passage.HasField("gap") or passage.excerpt else passage_text(passage)
