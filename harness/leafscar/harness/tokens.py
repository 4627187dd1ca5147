"""The o200k_harmony vocabulary."""

import re
from collections.abc import Sequence
from functools import cache

from openai_harmony import HarmonyEncoding, HarmonyEncodingName, load_harmony_encoding

FIRST_CONTROL = 199998
END_OF_TEXT, RETURN, CONSTRAIN = 199999, 200002, 200003
CHANNEL, START, END, MESSAGE, CALL = 200005, 200006, 200007, 200008, 200012

# The tokenizer is quadratic in the length of a word, and overflows its stack on a very long one.
# No natural text has such a run, so cutting it changes no prompt that a model was trained on.
_LONGEST_RUN = 2000
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN},}}|(?<!\s)\s{{{_LONGEST_RUN},}}")


@cache
def _encoding() -> HarmonyEncoding:
    return load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)


def encode(text: str) -> list[int]:
    """Tokens for text. What looks like a control token stays text."""
    cuts = [
        cut
        for run in (_LONG_RUN.finditer(text) if len(text) > _LONGEST_RUN else ())
        for cut in range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN)
    ]
    tokens = []
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        tokens += _encoding().encode(text[start:end], disallowed_special=())
    return tokens


def decode(tokens: Sequence[int]) -> str:
    return str(_encoding().decode(list(tokens), errors="replace"))


def count(text: str) -> int:
    return len(encode(text))


def well_formed(text: str) -> str:
    """The text with each lone surrogate, which JSON admits and protobuf does not, as U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
