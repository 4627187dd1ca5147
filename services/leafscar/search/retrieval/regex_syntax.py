"""The tokens of an RE2 pattern, and the literals that every match must contain."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_NUMBER = r"(?:0|[1-9][0-9]{0,8})"
_TOKEN = re.compile(
    rf"""
      (?P<flags>     \(\?[a-zA-Z-]*\) )
    | (?P<open>      \((?:\?P?<[^>]*>|\?[a-zA-Z-]*:)? )
    | (?P<close>     \) )
    | (?P<bar>       \| )
    | (?P<optional>  (?:[*?]|\{{0(?:,{_NUMBER}?)?\}})\?? )
    | (?P<repeated>  (?:\+|\{{{_NUMBER}(?:,{_NUMBER}?)?\}})\?? )
    | (?P<boundary>  \\[bB] )
    | (?P<anchor>    [$^]|\\[Az] )
    | (?P<literal>   \\[^a-zA-Z0-9]|[^\\.\[] )
    | (?P<set>       \.|{_ESCAPE}|\[\^?\]?(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]])*\] )
    """,
    re.VERBOSE | re.DOTALL,
)

Clauses = list[list[str]]
"""Every clause must hold, and a clause holds when the text has any one of its literals."""


class Token(NamedTuple):
    kind: str
    text: str


def tokenize(pattern: str) -> list[Token]:
    """The tokens of a pattern that RE2 has accepted. A `literal` or a `set` matches one character."""
    return [Token(str(match.lastgroup), match[0]) for match in _TOKEN.finditer(pattern)]


def required_literals(tokens: list[Token], fold: Callable[[str], str]) -> Clauses:
    """The literals that the folded text of any match contains, the most selective clause first."""
    # Each open group is a list of branches, and each branch a list of characters and closed groups.
    groups: list[list[list[str | Clauses]]] = [[[]]]
    for kind, text in tokens:
        branch = groups[-1][-1]
        if kind == "open":
            groups.append([[]])
        elif kind == "close":
            closed = _either(groups.pop())
            groups[-1][-1].append(closed)
        elif kind == "bar":
            groups[-1].append([])
        elif kind == "literal":
            branch.append(fold(text[-1]))
        elif kind == "optional" or (kind == "repeated" and isinstance(branch[-1], str)):
            branch[-1] = []
        elif kind in ("set", "boundary", "anchor"):
            branch.append([])
    return _either(groups[0])


def _either(branches: list[list[str | Clauses]]) -> Clauses:
    each = [sorted(_all(branch), key=lambda clause: -min(map(len, clause))) for branch in branches]
    if len(each) == 1:
        return each[0]
    return [sorted({literal for clauses in each for literal in clauses[0]})] if all(each) else []


def _all(branch: list[str | Clauses]) -> Iterator[list[str]]:
    run = ""
    for item in [*branch, []]:
        if isinstance(item, str):
            run += item
            continue
        # One or two letters rule out next to nothing, but one Chinese character rules out much.
        if len(run) >= 3 or not run.isascii():
            yield [run]
        run = ""
        yield from item
