"""How well a passage fits a run's question, on one scale for all runs.

A ranking always has a first place, so it cannot show that nothing fits. This score can. It combines the passage's
similarity in meaning, the share of the question's wording that it has, and whether the corpus mentions the names in the
question at all.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from leafscar.corpus.scope import Scope
from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.values import values_in
from leafscar.corpus.text.words import name_words, rarity, stem, words_of
from leafscar.corpus.vectors import Vectors
from leafscar.harness.answers import WEAK_BELOW
from leafscar.harness.state import version_of
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database
from leafscar.search.retrieval import gaps
from leafscar.search.retrieval.names import NAMED
from leafscar.v1.common_pb2 import Chunk, Gap, GlossaryMatch, Passage

MEANING = 0.6
"""The share of the score that comes from meaning. The rest comes from wording."""
NOT_FOUND = 0.5
"""The factor on a score if the question has a name or a period that was not found. The run is then weak."""

_MOST_WORDS, _MOST_CHARACTERS = 60, 1000
_READ_FOR_VALUES = 3  # Passages. It is slow, and one that has the value ranks high.
_EXAMPLE = re.compile(r"(?<=\b[Aa] )[$€£¥]\d[\d,.]*")  # As in "a $200 dinner".
_PLAIN = re.compile(r"(?:19|20)\d\d|\d\d?(?:\.\d)?")  # Such numbers have no other form.


@dataclass
class Fit:
    """What has been computed about one run's question. It is cached across the run's turns."""

    question: str
    focus: Focus | None
    vectors: Mapping[str, Vectors]
    """By embedder, the question's vector or, with a focus, that of the rest of it. Empty if one was unavailable."""
    glossary: Sequence[GlossaryMatch] = ()
    _gaps: list[Gap] | None = None

    @cached_property
    def _weights(self) -> Mapping[str, float]:
        asked = _EXAMPLE.sub(" ", self.focus.rest if self.focus else self.question)
        return {stem(word): rarity(word) ** 2 for word in words_of(asked)[-_MOST_WORDS:]}

    @cached_property
    def _names_surely(self) -> bool:
        """One ordinary word that happens to be in a title is not enough to vouch for the question."""
        names = [words_of(name) for name in self.focus.names] if self.focus else []
        return bool(self.focus and self.focus.is_sure) or any(
            max(map(rarity, name), default=0) >= NAMED or len(name) > 1 for name in names
        )

    @cached_property
    def _meant(self) -> Sequence[int]:
        """The versions that the question is surely about."""
        return self.focus.versions if self.focus and (self._names_surely or self.focus.is_in_hand) else ()

    @cached_property
    def _values(self) -> list[tuple[set[str], str]]:
        """The terms of each of the question's values that may be written otherwise, and the value as it is typed."""
        asked = self.question[-_MOST_CHARACTERS:]
        typed = (
            (set(each.terms), fold(asked[each.start : each.end])) for each in values_in(asked, typed=True)
        )
        return [
            each
            for each in typed
            if (rarity(each[1]) == 1 if each[1].isalpha() else not _PLAIN.fullmatch(each[1]))
        ]

    async def score(
        self, database: Database, scope: Scope, chunks: Sequence[Chunk], similarities: Mapping[str, float]
    ) -> Sequence[Gap]:
        """Sets each chunk's score, and returns the names and periods that were not found."""
        passages = [chunk.passage for chunk in chunks]
        texts = [self._as_asked(each, with_values=at < _READ_FOR_VALUES) for at, each in enumerate(passages)]
        if self._gaps is None:
            self._gaps = await self._lacking(database, scope, passages, texts)
        for chunk, text in zip(chunks, texts, strict=True):
            score = self._of_text(text, similarities.get(chunk.id))
            if version_of(chunk.id) in self._meant:
                score += (1 - score) / 4  # It has the part of the question that was taken out.
            score = min(max(score, 0), 1)
            chunk.score = round(min(score * NOT_FOUND, WEAK_BELOW - 0.01) if self._gaps else score, 3)
        return self._gaps

    def of(self, passage: Passage, similarity: float | None) -> float:
        """The score from meaning and wording alone."""
        return self._of_text(self._as_asked(passage, with_values=False), similarity)

    def _of_text(self, text: str, similarity: float | None) -> float:
        held = sum([weight for term, weight in self._weights.items() if term in text])
        wording = held / (sum(self._weights.values()) or 1)
        return MEANING * max(wording if similarity is None else similarity, 0) + (1 - MEANING) * wording

    def _as_asked(self, passage: Passage, *, with_values: bool) -> str:
        """A passage's folded text, and the question's terms and values that it has in another form."""
        text = _text(passage)
        more = [
            fold(match.term) for match in self.glossary if any(fold(each) in text for each in match.meanings)
        ]
        if with_values and (lacking := [each for each in self._values if each[1] not in text]):
            held = {
                term for each in values_in(passage.text, typed=True) for term in (*each.terms, *each.broader)
            }
            more += (words for terms, words in lacking if terms & held)
        return " ".join([text, *more])

    async def _lacking(
        self, database: Database, scope: Scope, passages: Sequence[Passage], texts: Sequence[str]
    ) -> list[Gap]:
        if self.focus and gaps.lacks_period(self.question, self.focus, passages):
            return [gaps.of_period(self.question)]
        known = {word for match in self.glossary for word in words_of(match.term)}
        if self.focus and self._names_surely:  # A comparison may name another party too.
            doubts = gaps.other_parties(self.question, self.focus, known)
            return await gaps.unmentioned(database, scope, self.question, doubts, passages, texts)
        doubts = gaps.names_and_years(self.question, known)
        unmentioned = await gaps.unmentioned(database, scope, self.question, doubts, passages, texts)
        return unmentioned or gaps.strangers(self.question, passages)


def _text(passage: Passage) -> str:
    around = (
        passage.document,
        *name_words(passage.document),
        passage.title,
        *passage.parents,
        passage.section,
    )
    text = " ".join((*around, passage.table_header, passage.text))
    return fold(text)
