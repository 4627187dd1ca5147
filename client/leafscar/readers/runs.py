"""A paragraph's text in runs of one look, and what of that look must survive in plain text."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from leafscar.readers.draft import raised, struck

HIDDEN_TEXT = "Its hidden text is left out."
_WHITE = re.compile("#?(?:F[3-9A-F]){3}", re.IGNORECASE)


class Run(NamedTuple):
    text: str
    struck: bool = False
    raised: bool = False
    bold: bool = False


def marked(runs: Iterable[Run]) -> str:
    """The text. Programs split a phrase into runs at will, so neighbours share one mark."""
    pieces = []
    for is_struck, phrase in groupby((run for run in runs if run.text), key=lambda run: run.struck):
        heights = groupby(phrase, key=lambda run: run.raised)
        parts = ((is_raised, "".join(run.text for run in part)) for is_raised, part in heights)
        text = "".join(raised(part) if is_raised else part for is_raised, part in parts)
        pieces.append("\n".join(map(struck, text.split("\n"))) if is_struck else text)
    return "".join(pieces)


def all_bold(runs: Iterable[Run]) -> bool:
    return all(run.bold for run in runs if run.text.strip())


def is_white(colour: str) -> bool:
    """Whether text in a colour such as `FFFFFF` or `#fdfdfd` cannot be seen on paper."""
    return bool(_WHITE.fullmatch(colour))
