"""How well a passage fits a run's question, on one scale for all runs.

A ranking always has a first place, so it cannot show that nothing fits. This score can. It combines the passage's
similarity in meaning, the share of the question's wording that it has, and whether the corpus mentions the names in the
question at all.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice, pairwise

from leafscar.corpus.index import acronyms
from leafscar.corpus.scope import Scope
from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.values import values_in
from leafscar.corpus.text.words import FUNCTION_WORDS, is_ordinary, name_words, rarity, stem, words_of
from leafscar.corpus.vectors import Vectors
from leafscar.harness.answers import WEAK_BELOW
from leafscar.harness.state import version_of
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database
from leafscar.search.retrieval.names import NAMED
from leafscar.search.retrieval.periods import spans_in, years_in
from leafscar.v1.common_pb2 import Chunk, Gap, GlossaryMatch, Passage

MEANING = 0.6
"""The share of the score that comes from meaning. The rest comes from wording."""
NOT_FOUND = 0.5
"""The factor on a score if the question has a name or a period that was not found. The run is then weak."""

_MOST_WORDS, _MOST_CHARACTERS, _MOST_NAMES = 60, 1000, 4
_EXAMPLE = re.compile(r"(?<=\b[Aa] )[$€£¥]\d[\d,.]*")
# The first word of a sentence, unless it is an owner.
_NO_NAME = re.compile(r"(?:^\W{0,9}|(?<=[.?!:])\s)[^\W\d_]++(?!['’]s\b)")
_OWNER = re.compile(r"\b([A-Z][^\W\d_]{2,40})['’]s\b")
_YEAR = re.compile(r"(?:19|20)\d\d|\d\d?")
_RARE = 0.6
_PIECE = re.compile(r"[^\W\d_]+|[^\s\w'’-]|\d+")
_LOOK_SECONDS = 0.25
_MENTIONED = (
    "SELECT EXISTS (SELECT FROM versions d JOIN chunks USING (version) WHERE {visible} AND folded ~ %(name)s)"
)


@dataclass
class Fit:
    """What has been computed about one run's question. It is cached across the run's turns."""

    question: str
    focus: Focus | None
    vector: Vectors | None
    """The question's vector or, with a focus, that of the rest of it. None if the embedder was unavailable."""
    glossary: Sequence[GlossaryMatch] = ()
    _gaps: list[Gap] | None = None

    @cached_property
    def _weights(self) -> Mapping[tuple[str, ...], float]:
        """For each word, the forms in which a passage may have it. An amount is often only an example."""
        asked = _EXAMPLE.sub(" ", self.focus.rest if self.focus else self.question)
        meant = {
            word: [*map(fold, match.meanings)] for match in self.glossary for word in words_of(match.term)
        }
        words = words_of(asked)[-_MOST_WORDS:]
        return {(stem(word), *meant.get(word, ())): rarity(word) ** 2 for word in words}

    @cached_property
    def _names_surely(self) -> bool:
        """One ordinary word that happens to be in a title is not enough to vouch for the question."""
        names = [words_of(name) for name in self.focus.names] if self.focus else []
        return bool(self.focus and self.focus.is_sure) or any(
            max(map(rarity, name), default=0) >= NAMED or len(name) > 1 for name in names
        )

    @cached_property
    def _values(self) -> list[tuple[set[str], str]]:
        """The terms of each of the question's values that may be written otherwise, and the value as it is typed."""
        values = values_in(self.question[-_MOST_CHARACTERS:], typed=True)
        typed = (
            (set(each.terms), fold(self.question[-_MOST_CHARACTERS:][each.start : each.end]))
            for each in values
        )
        return [(terms, words) for terms, words in typed if not words.isalpha() or rarity(words) == 1]

    async def score(
        self, database: Database, scope: Scope, chunks: Sequence[Chunk], similarities: Mapping[str, float]
    ) -> Sequence[Gap]:
        """Sets each chunk's score, and returns the names and periods that were not found."""
        scores = self.fits(chunks, similarities)
        if self._gaps is None:
            best_first = sorted(zip(scores, chunks, strict=True), key=lambda pair: -pair[0])
            self._gaps = await self._lacking(database, scope, [chunk.passage for _, chunk in best_first])
        for chunk, score in zip(chunks, scores, strict=True):
            chunk.score = round(min(score * NOT_FOUND, WEAK_BELOW - 0.01) if self._gaps else score, 3)
        return self._gaps

    def fits(self, chunks: Sequence[Chunk], similarities: Mapping[str, float]) -> list[float]:
        total, scores = sum(self._weights.values()) or 1, []
        for chunk in chunks:
            text = self._as_typed(chunk.passage)
            wording = (
                sum([weight for forms, weight in self._weights.items() if any(map(text.__contains__, forms))])
                / total
            )
            score = MEANING * similarities.get(chunk.id, wording) + (1 - MEANING) * wording
            if self._names_surely and self.focus and version_of(chunk.id) in self.focus.versions:
                score += (1 - score) / 4  # It has the part of the question that was taken out.
            scores.append(min(max(score, 0), 1))
        return scores

    def _as_typed(self, passage: Passage) -> str:
        """A passage's text, and the question's values that it has in another form."""
        text = _text(passage)
        if not (
            lacking := [
                (terms, words)
                for terms, words in self._values
                if words not in text and not _YEAR.fullmatch(words)
            ]
        ):
            return text
        held = {
            term for value in values_in(passage.text, typed=True) for term in (*value.terms, *value.broader)
        }
        return " ".join([text, *(words for terms, words in lacking if terms & held)])

    async def _lacking(self, database: Database, scope: Scope, passages: Sequence[Passage]) -> list[Gap]:
        """Searches the corpus for a name or a year only if these passages lack it. On a timeout, it is there."""
        texts, gaps = [self._as_typed(each) for each in passages], list[Gap]()
        years = [*map(str, dict.fromkeys(years_in(self.question)))]
        period = Gap(kind=Gap.KIND_PERIOD, words=", ".join(years)[:100])
        if (
            self.focus
            and self.focus.lacks_period
            and not any(year in text for year in years for text in texts[:_MOST_NAMES])
        ):
            return [period]
        if self._names_surely:
            return []
        known = {word for match in self.glossary for word in words_of(match.term)}
        known |= acronyms.spelt_out_in(self.question[:_MOST_CHARACTERS])
        doubts = [
            (Gap(kind=Gap.KIND_NAME, words=name[:100]), pattern)
            for name, pattern in dict.fromkeys(_names(self.question))
            if not known.issuperset(words_of(name))
        ] + [(period, "|".join(years[:_MOST_NAMES]))] * bool(years)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                absent = (
                    each
                    for each in doubts
                    if not any(re.search(rf"(?<![^\W\d])(?:{each[1]})", text) for text in texts)
                )
                for gap, pattern in islice(absent, _MOST_NAMES):
                    if not (
                        _is_abbreviated(gap.words, passages) or await _is_mentioned(database, scope, pattern)
                    ):
                        gaps.append(gap)
        # Another company's report may mention the name, and is no answer for that.
        owners = (
            each[1]
            for each in _OWNER.finditer(self.question)
            if passages[0].excerpt and not is_ordinary(each[1])
        )
        strangers = [
            name for name in owners if not any(stem(fold(name)) in text for text in texts[:_MOST_NAMES])
        ]
        return gaps or [Gap(kind=Gap.KIND_NAME, words=name) for name in strangers[:_MOST_NAMES]]


def _is_abbreviated(name: str, passages: Sequence[Passage]) -> bool:
    sought = set(acronyms.sought(name))
    return bool(sought) and any(
        sought.intersection(acronyms.indexed(each.text)) for each in passages[:_MOST_NAMES]
    )


async def _is_mentioned(database: Database, scope: Scope, name: str) -> bool:
    async with database.share(scope.corpus.id), database.connection() as connection:
        # Planned afresh, because the right plan depends on the name.
        found = await connection.execute(*scope.statement(_MENTIONED, name=rf"\m(?:{name})"), prepare=False)
        return await found.fetchall() == [(True,)]


def _names(question: str) -> Iterator[tuple[str, str]]:
    """Each name with its pattern: a rare word with a capital, or any two neighbours in a row of capitalised words."""
    for start, end in spans_in(question):
        question = question[:start] + "-" * (end - start) + question[end:]
    pieces = _PIECE.findall(_NO_NAME.sub(" - ", question))[: 4 * _MOST_WORDS]
    for is_name, row in groupby(
        pieces, lambda word: word != word.lower() and word.lower() not in FUNCTION_WORDS
    ):
        words = {word: fold(word) for word in row if word.isalpha()} if is_name else {}
        if rare := [(name, word) for name, word in words.items() if len(word) > 2 and rarity(word) > _RARE]:
            yield from ((name, word[:-1] if len(word) > 5 else word) for name, word in rare)
        elif len(words) > 1:
            pairs = pairwise(words.values())
            yield " ".join(words), "|".join(f"{stem(first)}\\w*\\W*{stem(second)}" for first, second in pairs)


def _text(passage: Passage) -> str:
    around = (
        passage.document,
        *name_words(passage.document),
        passage.title,
        *passage.parents,
        passage.section,
    )
    text = " ".join((*around, passage.table_header, passage.text))
    return text.lower() if text.isascii() else fold(text)
