"""Whether a passage has a quote. These rules are part of the format: a change needs a new version of the checks."""

import re
import unicodedata

from leafscar.v1 import common_pb2 as common

SHORTEST = 10
"""The least size of a quote, in letters. A digit, or a character of Chinese, Japanese or Korean, counts as three."""

_STRAIGHT = str.maketrans("‘’“”", "''\"\"")
_WIDE = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED = f"{_WIDE}\u0e00-\u0eff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,]\d+)*|[^\W\d_{_UNSPACED}]+(?:'t\b)?|[%$€£¥₹<≤≥]")
_HEAVY = re.compile(rf"[\d{_WIDE}]")
_ELLIPSIS = re.compile(r"\.(?: ?\.){2,}")
_NEGATION = r"(?:no|not|never|nor|neither|cannot|without|\w+'t)"
_ENDS_NEGATED = re.compile(rf" {_NEGATION} (?:\S+ )?$")
_CHANGED_CASE = re.compile(r"\[(\w)\](?=\w)")
_INSERTION = re.compile(rf"\[(?![^\]]{{0,40}}\b{_NEGATION}\b)[^\W\d][^\]\d]{{0,40}}\]")


def verdict_on(quote: str, passage: str) -> common.Verdict.ValueType:
    """Compares whole words, whatever their case, spacing and punctuation."""
    if not quote.strip():
        return common.VERDICT_NO_QUOTE
    unbracketed = _INSERTION.sub("...", _CHANGED_CASE.sub(r"\1", _folded(quote)))
    pieces = [words for piece in _ELLIPSIS.split(unbracketed) if (words := _WORD.findall(piece))]
    if not any(map(_is_telling, pieces)):
        return common.VERDICT_QUOTE_TOO_SHORT
    is_found = _has_in_order(_line(_WORD.findall(_folded(passage))), [*map(_line, pieces)])
    return common.VERDICT_QUOTE_FOUND if is_found else common.VERDICT_QUOTE_NOT_FOUND


def first_verdict_on(quote: str, passage: str) -> common.Verdict.ValueType:
    """The rule of checks version 0, by which the answers of releases 0.1.0 and 0.2.0 verify."""
    quote, passage = (
        " ".join(unicodedata.normalize("NFC", text).translate(_STRAIGHT).split()) for text in (quote, passage)
    )
    if not quote:
        return common.VERDICT_NO_QUOTE
    return common.VERDICT_QUOTE_FOUND if quote in passage else common.VERDICT_QUOTE_NOT_FOUND


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT).replace("\xad", "")


def _line(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _is_telling(words: list[str]) -> bool:
    text = "".join(words)
    heavy = len(_HEAVY.findall(text))
    return len(text) + 2 * heavy >= SHORTEST and bool(len(words) > 1 or heavy)


def _has_in_order(text: str, pieces: list[str]) -> bool:
    """An ellipsis may not hide a negation just before the words that follow it, as in "shall … be liable"."""
    reached = 0
    for piece in pieces:
        at = text.find(piece, reached)
        while reached and at >= 0 and _ENDS_NEGATED.search(text[max(reached, at - 60) : at + 1]):
            at = text.find(piece, at + 1)
        if at < 0:
            return False
        reached = at + len(piece) - 1
    return True
