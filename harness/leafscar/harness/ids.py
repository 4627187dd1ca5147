"""Extracts ids from what a model wrote in a place that expects one bare id."""

import re

_ID = re.compile(
    r"""(?:\#\s*)?
        (?: (?: doc(?:ument)? | chunk(?=\D*\d+_) )  # "chunk 3" is a place in some document, and is not document 3.
            [\s_-]? (?:id)? [\s_:\#-]* )?
        (\d{1,10} (?:_\d{1,10})?)
        (?: \s*\(\d+\ tokens )?  # As in a result's header.
    """,
    re.IGNORECASE | re.ASCII | re.VERBOSE,
)
_BETWEEN = re.compile(r"[,;]|(?<=\d)\s+(?=\d+_\d)")  # "12 0" may be 12_0, so a space parts only chunks' ids.
_AROUND_AN_ID = " \t\n.*`\"'“”‘’{}[]()"


def ids_in(written: str) -> list[str]:
    """`doc_7_0` is 7_0, and `7_0, 8_1` is two. Empty unless the text is nothing but ids."""
    found = [_ID.fullmatch(part.strip(_AROUND_AN_ID)) for part in _BETWEEN.split(written) if part.strip()]
    ids = [each[1] for each in found if each]
    # `12_0,1,2` may be three chunks of one document, and `1,234_0` one chunk.
    is_shorthand = re.search(r"\d,\d", written) and len({"_" in id_ for id_ in ids}) > 1
    return ids if all(found) and not is_shorthand else []
