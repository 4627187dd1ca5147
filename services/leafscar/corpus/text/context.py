"""The text of a passage that is indexed and embedded."""

from leafscar.corpus.text.tables import names_once, words_of_table
from leafscar.harness.view import passage_text
from leafscar.v1.common_pb2 import Passage


def in_context(passage: Passage) -> str:
    """A passage's text, after any headings and table header that it does not already start with.

    An excerpt has no title, which is the same for all of a long document and would make its parts look alike.
    """
    opening = passage.text[:600]
    above = [
        line for line in (*passage.parents, passage.section, passage.table_header) if line not in opening
    ]
    if not passage.excerpt:
        above = [line for line in above if line != passage.title]
    text = passage.text if passage.excerpt else passage_text(passage)
    return "\n".join([*above, names_once(text) if passage.table else text])


def embedded(passage: Passage) -> str:
    """A stored passage of release 0.1.0 has no gap, and its vector is of the text as a model reads it."""
    if passage.table:
        return words_of_table(in_context(passage))
    return in_context(passage) if passage.HasField("gap") or passage.excerpt else passage_text(passage)
