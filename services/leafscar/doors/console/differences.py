"""What differs between two versions of a document: the words of its text, and its values."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from diff_match_patch import diff_match_patch
from google.protobuf.json_format import MessageToDict

from leafscar.doors.console.texts import plain
from leafscar.v1.corpus_pb2 import DocumentVersion

Piece = tuple[Literal["same", "removed", "added"], str]

MOST_CHARACTERS = 2_000_000
_UNSPACED = "\u0e00-\u0eff\u2e80-\u2fff\u3001-\u9fff\uff00-\uffef"
# A word and the space after it. So is a figure such as 450 000, and each character of a script without spaces.
_WORD = re.compile(rf"([{_UNSPACED}]|(?:[^\s{_UNSPACED}]|(?<=\d)[ \u00a0\u202f](?=\d{{3}}\b))+)\s*")
_SECONDS = 10
_CONTEXT = 160


class Changes(NamedTuple):
    excerpts: Sequence[Sequence[Piece]]
    """Each has changes that lie close together, with a little of the text around them."""
    places: int
    is_rough: bool
    """The time ran out, so some changes include words that stayed the same."""


def in_text(before: str, after: str) -> Changes:
    """Compares by the word, however the lines are broken."""
    began = time.monotonic()
    pieces = list(_pieces(before, after))
    excerpts: list[list[Piece]] = [[]]
    for at, (kind, text) in enumerate(pieces):
        is_first, is_last = at == 0, at == len(pieces) - 1
        if kind != "same" or len(text) <= _CONTEXT * (1 if is_first or is_last else 3):
            excerpts[-1].append((kind, text))
        else:
            excerpts[-1].append((kind, f"{_head(text)} …"))
            excerpts.append([(kind, f"… {_head(text[::-1])[::-1]}")])
    kinds = [kind for kind, _ in pieces]
    return Changes(
        [excerpt for excerpt in excerpts if any(kind != "same" for kind, _ in excerpt)],
        sum(kind != "same" and last == "same" for last, kind in zip(["same", *kinds], kinds, strict=False)),
        time.monotonic() - began >= _SECONDS,
    )


def in_values(before: DocumentVersion, after: DocumentVersion) -> list[tuple[str, str, str]]:
    """Each value that differs: its name, and what it was and is. Of a withheld version, only the readers are known."""
    old, new = (_values(each, only_readers=before.withheld or after.withheld) for each in (before, after))
    return [
        (name[1], plain(old.get(name, "Not set")), plain(new.get(name, "Not set")))
        for name in old | new
        if (old.get(name), plain(old.get(name)))
        != (new.get(name), plain(new.get(name)))  # To Python, true is 1.
    ]


def _values(version: DocumentVersion, *, only_readers: bool) -> dict[tuple[str, str], object]:
    values: dict[tuple[str, str], object] = {("own", "Readers"): sorted(version.own_readers) or "Everyone"}
    values["own", "Denied"] = sorted(version.own_denied) or "Nobody"
    if not only_readers:
        values["own", "Title"] = version.title or "Not set"
        values |= {
            ("metadata", name): value for name, value in sorted(MessageToDict(version.metadata).items())
        }
    return values


def _pieces(before: str, after: str) -> Iterator[Piece]:
    """The library compares characters, so each distinct word is given one."""
    old, new, codes = list(_WORD.finditer(before)), list(_WORD.finditer(after)), dict[str, str]()
    coded = ["".join(codes.setdefault(word[1], chr(len(codes))) for word in words) for words in (old, new)]
    differ, at_old, at_new = diff_match_patch(), 0, 0
    differ.Diff_Timeout = _SECONDS
    for change, words in differ.diff_main(*coded, checklines=False):
        if change == differ.DIFF_DELETE:
            yield "removed", "".join(word[0] for word in old[at_old : at_old + len(words)])
        else:
            text = "".join(word[0] for word in new[at_new : at_new + len(words)])
            yield "added" if change == differ.DIFF_INSERT else "same", text
            at_new += len(words)
        at_old += len(words) if change != differ.DIFF_INSERT else 0


def _head(text: str) -> str:
    """The start of a text, cut at a space if it has one."""
    return text[:_CONTEXT].rsplit(None, 1)[0] if text[:_CONTEXT].strip() else ""
