"""How well a passage fits a run's question, on one scale for all runs.

A ranking always has a first place, so it cannot show that nothing fits. This score can. It combines the passage's
similarity in meaning, the share of the question's wording that it has, and whether the corpus mentions the names in the
question at all.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise

from leafscar.corpus.scope import Scope
from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.words import FUNCTION_WORDS, name_words, rarity, stem, words_of
from leafscar.corpus.vectors import Vectors
from leafscar.harness.state import version_of
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database
from leafscar.search.retrieval.names import NAMED
from leafscar.v1.common_pb2 import Chunk, Passage

MEANING = 0.6
"""The share of the score that comes from meaning. The rest comes from wording."""
UNKNOWN_NAME = 0.5
"""The factor on a score if the question has a name that no document mentions."""

_MOST_WORDS, _MOST_NAMES = 60, 4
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
    _weights: Mapping[str, float] = field(init=False)
    _known: bool | None = None

    def __post_init__(self) -> None:
        asked = words_of(self.focus.rest if self.focus else self.question)[:_MOST_WORDS]
        self._weights = {stem(word): rarity(word) ** 2 for word in asked}

    @cached_property
    def _names_surely(self) -> bool:
        """One ordinary word that happens to be in a title is not enough to vouch for the question."""
        names = [words_of(name) for name in self.focus.names] if self.focus else []
        return any(max(map(rarity, name), default=0) >= NAMED or len(name) > 1 for name in names)

    async def score(
        self, database: Database, scope: Scope, chunks: Sequence[Chunk], similarities: Mapping[str, float]
    ) -> None:
        """Sets each chunk's score."""
        texts = [_text(chunk.passage) for chunk in chunks]
        if self._known is None:
            self._known = self._names_surely or await _knows_names(database, scope, self.question, texts)
        total = sum(self._weights.values()) or 1
        for chunk, text in zip(chunks, texts, strict=True):
            wording = sum([weight for term, weight in self._weights.items() if term in text]) / total
            meaning = similarities.get(chunk.id, wording)
            score = MEANING * meaning + (1 - MEANING) * wording
            if self._names_surely and self.focus and version_of(chunk.id) in self.focus.versions:
                score += (1 - score) / 4  # It has the part of the question that was taken out.
            chunk.score = round(min(max(score, 0), 1) * (1 if self._known else UNKNOWN_NAME), 3)


async def _knows_names(database: Database, scope: Scope, question: str, texts: Sequence[str]) -> bool:
    """Searches the corpus for a name only if these passages lack it. On a timeout, assumes that it is there."""
    lacking = [
        name for name in _names(question) if not any(re.search(rf"\b(?:{name})", text) for text in texts)
    ]
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOK_SECONDS):
            for name in lacking[:_MOST_NAMES]:
                if not await _is_mentioned(database, scope, name):
                    return False
    return True


async def _is_mentioned(database: Database, scope: Scope, name: str) -> bool:
    async with database.share(scope.corpus.id), database.connection() as connection:
        # Planned afresh, because the right plan depends on the name.
        found = await connection.execute(*scope.statement(_MENTIONED, name=rf"\m(?:{name})"), prepare=False)
        return await found.fetchall() == [(True,)]


def _names(question: str) -> Iterator[str]:
    """A pattern for each name: a rare word with a capital, or any two neighbours in a row of capitalised words."""
    pieces = _PIECE.findall(question)[1 : 4 * _MOST_WORDS]
    for is_name, row in groupby(
        pieces, lambda word: word != word.lower() and word.lower() not in FUNCTION_WORDS
    ):
        words = [word for word in map(fold, row) if word.isalpha()] if is_name else []
        if rare := [
            word[:-1] if len(word) > 5 else word for word in words if len(word) > 2 and rarity(word) > _RARE
        ]:
            yield from rare
        elif len(words) > 1:
            yield "|".join(f"{stem(first)}\\w*\\W*{stem(second)}" for first, second in pairwise(words))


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
