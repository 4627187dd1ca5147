"""Keeps a search to its subject: the documents that its query names, or that its conversation has in hand.

A question about a contract may also need a policy, so a few hits from elsewhere go beside the subject's own. Another
party's contract must not, however well it fits.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest

from leafscar.corpus.scope import Scope
from leafscar.corpus.text.words import name_words, rarity, words_of
from leafscar.harness.answers import WEAK_BELOW
from leafscar.harness.state import Run, version_of
from leafscar.harness.tools import Candidate, Focus
from leafscar.search.retrieval.fit import Fit
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.hybrid import Ranking
from leafscar.search.retrieval.references import names_in, without_pointers
from leafscar.v1.common_pb2 import Chunk

Search = Callable[[Scope, str, Focus | None], Awaitable[Ranking]]

MOST_BESIDE = 3
AS_GOOD = 0.75
"""A passage with this share of another's score fits about as well."""
_COMPARED = 6
_EXTENSION = re.compile(r"\.\w{1,5}$")


@dataclass(frozen=True)
class Subjects:
    focuser: Focuser

    async def search(self, run: Run, scope: Scope, query: str, search: Search) -> Ranking:
        if (hand := _in_hand(run, query)) and (found := await _keeping_to(hand, run, scope, search)):
            return found
        found = await search(scope, query, await self.focuser.focus(scope, query))
        if not (found.focus and scope.names_corpora):
            return found
        theirs = {
            each.chunk.corpus
            for each in found.candidates
            if version_of(each.chunk.id) in found.focus.versions
        }
        if not (others := tuple(each for each in scope.snapshots if each.corpus.id not in theirs)):
            return found
        elsewhere = await search(replace(scope, snapshots=others), found.focus.rest, None)
        return _Comparison(scope, found.focus, found, elsewhere, is_named=True).merged()


def _in_hand(run: Run, query: str) -> Focus | None:
    """A run that left the documents in hand at its first search does not come back to them."""
    hand, first = run.recalled.in_hand, run.turns[0].calls[0].result if run.recalled.in_hand else None
    if not hand or query != run.sought or (first and first.focus != hand):
        return None
    return Focus(tuple(hand), (), without_pointers(query), is_in_hand=True)


async def _keeping_to(hand: Focus, run: Run, scope: Scope, search: Search) -> Ranking | None:
    """None if the question has turned to something else."""
    found = await search(scope, hand.rest, hand)
    if run.seen:
        return found
    elsewhere = await search(replace(scope, left_out=(*scope.left_out, *hand.versions)), hand.rest, None)
    is_named, refers_back = bool(run.recalled.content.names), run.recalled.refers_back
    comparison = _Comparison(scope, hand, found, elsewhere, is_named, refers_back)
    return None if comparison.has_moved_on() else comparison.merged()


@dataclass(frozen=True)
class _Comparison:
    """The best hits within a subject, against the best outside it."""

    scope: Scope
    subject: Focus
    within: Ranking
    outside: Ranking
    is_named: bool
    """The subject was chosen by its name, and not by its topic."""
    refers_back: bool = False

    def has_moved_on(self) -> bool:
        if self.refers_back:
            return False
        if any(self._is_named(each.chunk) for each in self._others):
            return True
        rivals = [each for each in self._others if not self.is_named or self._belongs(each.chunk)]
        best = self._best(rivals, self.outside)
        return self._best_within < min(best, max(WEAK_BELOW, AS_GOOD * best))

    def merged(self) -> Ranking:
        """The subject's hits and those that belong beside them, in turns."""
        own = {each.chunk.id for each in self.within.candidates[: 2 * MOST_BESIDE]}
        beside = [each for each in self._others if each.chunk.id not in own and self._belongs(each.chunk)]
        beside, ids = beside[:MOST_BESIDE], {each.chunk.id for each in beside[:MOST_BESIDE]}
        rest = [each for each in self.within.candidates if each.chunk.id not in ids]
        similarities = {id_: value for id_, value in self.outside.similarities.items() if id_ in ids}
        return replace(
            self.within,
            candidates=[each for each in chain(*zip_longest(rest, beside)) if each],
            similarities={**self.within.similarities, **similarities},
            degradations=sorted({*self.within.degradations, *self.outside.degradations}),
        )

    def _belongs(self, chunk: Chunk) -> bool:
        """Whether a hit from outside is of a document that the question calls for, or of a short one that fits."""
        if self._is_named(chunk):
            return True
        if (
            self.is_named and _heading(chunk) & self._own_headings
        ):  # It is of the same kind, and another party's.
            return False
        corpus = next(
            (each.corpus.name for each in self.scope.snapshots if each.corpus.id == chunk.corpus), ""
        )
        where = _terms(corpus) if chunk.corpus not in {each.chunk.corpus for each in self._own} else set()
        if self._asked & (_heading(chunk) | where) - self._own_headings:
            return True
        fit = self._fit.of(chunk.passage, self.outside.similarities.get(chunk.id))
        return not (self.refers_back or chunk.passage.excerpt) and fit >= max(
            WEAK_BELOW, AS_GOOD * self._best_within
        )

    def _is_named(self, chunk: Chunk) -> bool:
        """Whether the question has a name that is in the hit's path or title, and not in the subject's."""
        names = _terms(" ".join(names_in(self.subject.rest))) - self._own_headings
        return bool(names & _heading(chunk))

    def _best(self, candidates: Iterable[Candidate], ranking: Ranking) -> float:
        fits = (
            self._fit.of(each.chunk.passage, ranking.similarities.get(each.chunk.id)) for each in candidates
        )
        return max(fits, default=0)

    @cached_property
    def _own(self) -> Sequence[Candidate]:
        return [each for each in _readable(self.within) if version_of(each.chunk.id) in self.subject.versions]

    @cached_property
    def _others(self) -> Sequence[Candidate]:
        return _readable(self.outside)

    @cached_property
    def _own_headings(self) -> set[str]:
        return {term for each in self._own for term in _heading(each.chunk)}

    @cached_property
    def _asked(self) -> set[str]:
        return _terms(self.subject.rest) - _terms("agreement document")

    @cached_property
    def _fit(self) -> Fit:
        return Fit(self.subject.rest, None, {}, self.within.glossary)

    @cached_property
    def _best_within(self) -> float:
        return self._best(self._own, self.within)


def _readable(ranking: Ranking) -> list[Candidate]:
    return [each for each in ranking.candidates[:_COMPARED] if each.chunk.HasField("passage")]


def _heading(chunk: Chunk) -> set[str]:
    """The terms of a document's path and title."""
    return _terms(" ".join([*name_words(_EXTENSION.sub("", chunk.passage.document)), chunk.passage.title]))


def _terms(text: str) -> set[str]:
    """Cut short, so that "policy" is "policies". A contract is an agreement."""
    words = (
        word.removesuffix("s") for word in words_of(text) if len(word) > 2 and word.isalpha() and rarity(word)
    )
    return {"agree" if word == "contract" else word[:5] for word in words}
