"""Identifiers and citations as terms, so that they match as people type them: KT4519R for KT-4519-R."""

import re
from collections.abc import Iterator
from itertools import filterfalse

_PART = r"[^\W_]{1,40}"
# Matches in linear time: it begins only at a word's start, and no two repetitions can match the same text.
_CODE = re.compile(rf"(?<![^\W_]){_PART}(?:[-‐‑–./_:&]{_PART}| ?\([^\W_]{{1,4}}\)){{0,9}}")
_PARTS = re.compile(r"[^\W\d_]+|\d+")
_MAY_HOLD_ONE = re.compile(r"[\d_&]|\b\w\.\w\b")


def codes_in(text: str, *, with_parents: bool = False) -> list[str]:
    """Two terms for each code: its parts joined with dots, and with nothing. The first separates 12.3 from 1.23.

    With `with_parents`, 12.3(b)(ii) also gives the terms of 12.3(b) and of 12.3.
    """
    return [term for code in _codes(text) for term in _terms(code, with_parents)]


def _codes(text: str) -> Iterator[str]:
    if _MAY_HOLD_ONE.search(text):
        found = filterfalse(str.isalpha, _CODE.findall(text.lower()))
        yield from (code for code in found if not code.isdigit() and _MAY_HOLD_ONE.search(code))


def _terms(code: str, with_parents: bool) -> Iterator[str]:
    while len(parts := _PARTS.findall(code)) > 1:
        yield from (".".join(parts), "".join(parts))
        if not (with_parents and code.endswith(")")):
            return
        code = code.rpartition("(")[0]
