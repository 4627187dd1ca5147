"""Lets copies take one place in a ranking: duplicates, drafts, and replies that only quote. No I/O.

Contracts from one template are not copies, though their clauses are the same. So passages that differ at all are copies
only if their files are named alike. Where they differ in a figure, a path must also mark one as outdated. None is left
out if it has a word or a value of the query that the one kept lacks.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache

from leafscar.corpus.text.values import values_in
from leafscar.corpus.text.words import FUNCTION_WORDS, is_ordinary, name_words, terms_of, words_of
from leafscar.harness.state import version_of
from leafscar.v1.common_pb2 import Chunk

MOST_NAMED = 100
_ALIKE, _QUOTED = 0.75, 0.9  # Shares of the words.
_SHORTEST = 50  # Characters. A shorter text may be the same by chance.
_MOST_COMPARED = 16
_OLD = frozenset(
    ("archive", "archived", "backup", "copy", "draft", "obsolete", "old", "previous", "superseded")
)
_OF_A_VERSION = re.compile(
    rf"\b(?:(?:copy of|{'|'.join(_OLD)}|current|final|latest|new|signed|v|ver|version|rev)(?: \d{{1,2}}){{0,3}}"
    r"|(?:19|20)\d\d(?:\d{4}|(?: \d\d){0,2}))\b"
)
_SUPERSEDED = re.compile(rf"\b(?:{'|'.join(_OLD)}|(?:v|ver|version|rev) \d\d?)\b")
_COURTESIES = frozenset(
    """all below best cheers dear fyi hello hi kind many noted received regards see thank thanks you""".split()  # noqa: SIM905
)
_DECISIVE = frozenset(
    """no not never nor only unless except may must shall one two three four five six seven eight nine ten twelve twenty
    thirty sixty ninety hundred thousand million day days week weeks month months year years""".split()  # noqa: SIM905
)
_NUMBERED_COPY = re.compile(r"\(\d\d?\)|\.\w{1,5}$")
_REPLY = re.compile(r"(?:(?:re|fwd?|aw|wg|tr|sv)\s*:\s*)+", re.IGNORECASE)
_HEADERS = re.compile(r"\A(?:[\w-]+: .*\n)+")
_QUOTATION = re.compile(r"^(?:>|On .{5,200} wrote:|-+ ?Original Message|From: )", re.MULTILINE)
_NAME = re.compile(r"\b[^\W\d_a-z][^\W\d_]+")


class _Passage:
    def __init__(self, chunk: Chunk) -> None:
        self.chunk, self.text, self.document = chunk, chunk.passage.text, chunk.passage.document
        self.is_mail = self.text.startswith(("From: ", "Subject: "))
        kin = ("mail", _REPLY.sub("", chunk.passage.title)) if self.is_mail else _name_of(self.document)
        self.keys = (self.text, chunk.passage.start), kin
        """A copy has one of these in common with it."""

    @cached_property
    def body(self) -> str:
        return _HEADERS.sub("", self.text)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_of(self.body))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(word for word in _NAME.findall(self.text) if not is_ordinary(word.capitalize()))

    @cached_property
    def terms(self) -> frozenset[str]:
        return _terms(" ".join([self.text, *name_words(self.document)]))

    def is_copy_of(self, other: "_Passage") -> bool:
        """Whether it says nothing that still holds and that the other does not say."""
        if self.text == other.text:
            return True
        if self.is_mail:
            own = _QUOTATION.split(self.body, maxsplit=1)[0]
            return self.quotes(other) and _COURTESIES.issuperset(words_of(own))
        differing = self.words ^ other.words
        says_otherwise = any(word in _DECISIVE or not word.isalpha() for word in differing)
        is_outdated = _SUPERSEDED.search(" ".join(name_words(self.document)).lower())
        return self.is_near(other) and bool(is_outdated or not says_otherwise)

    def follows(self, other: "_Passage") -> bool:
        return self.quotes(other) if self.is_mail else self.is_near(other)

    def is_near(self, other: "_Passage") -> bool:
        """A table that differs at all has other figures."""
        is_alike = len(self.words & other.words) >= _ALIKE * len(self.words | other.words)
        return is_alike and not self.chunk.passage.table and self.names == other.names

    def quotes(self, other: "_Passage") -> bool:
        is_reply = self.is_mail and _QUOTATION.search(self.body)
        return bool(is_reply) and len(other.words & self.words) >= _QUOTED * len(other.words) > 0


def folded(query: str, ranked: Sequence[Chunk], times: Mapping[int, int]) -> list[list[Chunk]]:
    """The chunks in groups of copies, each at its best member's rank. The newest, or the original, leads its group.

    `times` says when versions' files were modified, where that is known.
    """
    asked = cache(lambda: _terms(query) - terms_of(" ".join(FUNCTION_WORDS)))
    passages = [_Passage(chunk) for chunk in ranked if len(chunk.passage.text) >= _SHORTEST]
    holders = Counter(key for key, _ in {(key, each.document) for each in passages for key in each.keys})
    suspects = (each for each in passages if any(holders[key] > 1 for key in each.keys))
    leaders, followed, kept = dict[str, str](), dict[str, str](), defaultdict[object, list[_Passage]](list)
    for each in sorted(suspects, key=lambda each: _precedence(each, times), reverse=True):
        kin = (
            other
            for key in each.keys
            for other in kept[key][:_MOST_COMPARED]
            if other.document != each.document
        )
        others = [other for other in kin if asked() & each.terms <= other.terms]
        if leader := next(filter(each.is_copy_of, others), None):
            leaders[each.chunk.id] = leader.chunk.id
            continue
        if first := next(filter(each.follows, others), None):
            followed[each.chunk.id] = first.chunk.id
        for key in each.keys:
            kept[key].append(each)
    groups: dict[str, list[Chunk]] = {}
    for chunk in ranked:
        if chunk.id in followed:  # It keeps a place of its own, after its message or its newer kin.
            groups.setdefault(followed[chunk.id], [])
        group = groups.setdefault(leaders.get(chunk.id, chunk.id), [])
        group.insert(len(group) if chunk.id in leaders else 0, chunk)
    return list(groups.values())


def _terms(text: str) -> frozenset[str]:
    return terms_of(text).union(*(value.terms for value in values_in(text)))


def _precedence(each: _Passage, times: Mapping[int, int]) -> tuple[object, ...]:
    """The message that quotes least. Otherwise the newest, by its path, its file's time, or when it was ingested."""
    version = version_of(each.chunk.id)
    return -len(_QUOTATION.findall(each.text)), *_age_by_path(each.document), times.get(version, 0), version


@lru_cache(maxsize=1 << 12)
def _age_by_path(document: str) -> tuple[bool, list[int]]:
    words = " ".join(name_words(document)).lower()
    marks = " ".join(_OF_A_VERSION.findall(words))
    # A file with no date or number beside dated ones is the one in use.
    return _OLD.isdisjoint(words.split()), [int(each[:9]) for each in re.findall(r"\d+", marks)] or [10**9]


@lru_cache(maxsize=1 << 12)
def _name_of(document: str) -> str:
    """A file's name without its folder, its extension, and what marks a version: `Copy of Travel v2 (1).docx`."""
    words = " ".join(name_words(_NUMBERED_COPY.sub(" ", document.rpartition("/")[2]))).lower()
    return " ".join(_OF_A_VERSION.sub(" ", words).split()) or document
