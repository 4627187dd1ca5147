"""Joins the words that the end of a line broke, and keeps a hyphen that is part of the word.

A page does not say which is which. The rest of its document often does, and then English habit.
"""

import re
from collections.abc import Sequence, Set
from string import punctuation

BREAK = "\ufffe"
"""A hyphen where a line ended. It is PDFium's mark, and no character."""

_BROKEN = re.compile(
    rf"""[-‐\xad{BREAK}] (?: (?<={BREAK}) | (?<=[^\W_].) (?P<end>[\n\f]) )
         (?P<rest> \w [^\s{BREAK}]*? ) (?= [-‐]\n | [\s{BREAK}] | $ )""",
    re.VERBOSE,
)
_WORD = re.compile(r"[\w-]*")
_LONGEST_WORD = 40
_EDGES = punctuation + "‘’“”«»"
_SUSPENDED = frozenset(("and", "or", "und", "oder"))  # As in "pre- and post-tax".
# What English all but always joins with a hyphen: before it, and after it.
_OPENERS = re.compile(
    "self|non|well|ill|cross|half|quasi|third|first|second|long|short|high|low|full|year|twenty|thirty|forty|"
    "fifty|sixty|seventy|eighty|ninety|one|two|three|four|five|six|seven|eight|nine|then|good|end|risk|cost|"
    "open|fixed|small|large|same|next|front|fully|wholly|[a-z]{3,}(al|ive|ent|ous|ate|e[dw])ly"
)
_CLOSERS = re.compile(
    "party|based|related|owned|free|term|year|month|week|day|time|level|specific|wide|bearing|making|looking|"
    "known|called|up|off|out|of|to|the|only|scale|rate|risk|cost|end|date|hand|house|site|class|effective|"
    "annual|added|faith|user|exempt|dealer|client|standard|grade|ready|through|upon|how|sharing|keeping|driven|"
    "intensive|backed|approved|existing|money|market|value|quality|price|facing|friendly|hour"
)
_ENDINGS = re.compile(
    "ing|ings|ed|er|ers|est|ly|ness|ment|ments|less|able|age|ages|ance|ten|teen|ty|tion|tions"
)
_PREFIXES = re.compile(
    "con|pro|per|for|off|out|over|under|with|any|some|every|there|here|where|not|can|sub|pre"
)


def wrapped(text: str, more: str) -> str:
    """The next line of a cell, on the same line as the last."""
    if text.endswith("-") and text[-2:-1].isalnum() and more[:1].isalnum():
        return f"{text[:-1]}{BREAK}{more}"
    return f"{text} {more}".strip()


def mended(pages: Sequence[str]) -> list[str]:
    """A word that is broken across two pages goes on the first."""
    text = "\f".join(page.replace("\f", "\n") for page in pages)
    if not any(mark in text for mark in ("-\n", "-\f", "‐\n", "\xad", BREAK)):
        return list(pages)
    whole = _BROKEN.sub(BREAK, text).lower().split()
    words = {word.strip(_EDGES) for word in set(whole) if BREAK not in word}

    def mend(found: re.Match[str]) -> str:
        before = text[max(0, found.start() - _LONGEST_WORD) : found.start()]
        head, rest = next(_WORD.finditer(before[::-1]))[0][::-1], found["rest"]
        joint = "" if found[0][0] == "\xad" else _joint(head, rest.rstrip(_EDGES), words)
        return joint + rest + ("\f" if found["end"] == "\f" else "")

    return [
        page.strip() for page in _BROKEN.sub(mend, text).replace(BREAK, "-").replace("\xad", "").split("\f")
    ]


def _joint(head: str, rest: str, words: Set[str]) -> str:
    first, second = head.lower(), rest.lower()
    if second in _SUSPENDED:
        return "- "
    if f"{first}-{second}" in words or not (head[-1:].isalpha() and rest[:1].isalpha()):
        return "-"
    if first + second in words or (head.isalpha() and _ENDINGS.fullmatch(second)):
        return ""
    if rest[0].isupper() or (head.isupper() and len(head) > 1) or len(head) == 1 or "-" in head + rest:
        return "-"
    if _PREFIXES.fullmatch(first):
        return ""
    are_words = min(len(first), len(second)) > 2 and first in words and second in words
    return "-" if are_words or _OPENERS.fullmatch(first) or _CLOSERS.fullmatch(second) else ""
