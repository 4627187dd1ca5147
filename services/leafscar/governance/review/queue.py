"""The suspect prunes that nobody has judged yet, strongest first."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, and_, exists, func, select, tuple_

from leafscar.corpus.catalog import Corpus
from leafscar.governance import selection
from leafscar.governance.access.reading import Reader
from leafscar.governance.review.judgments import Reviews, open_to
from leafscar.harness.suspects import STRONG
from leafscar.ledger import Ledger, Sealer
from leafscar.ledger.postgres import compiled
from leafscar.ledger.projections.tables import IS_LIVE, governed_by, judged, suspects
from leafscar.v1.review_pb2 import LeftOut, ListSuspectsRequest, Prune

_ORDER = suspects.c.strength, suspects.c.run, suspects.c.chunk
_IS_STRONG = suspects.c.strength >= STRONG
_IS_UNJUDGED = ~exists().where(and_(judged.c.run == suspects.c.run, judged.c.chunk == suspects.c.chunk))


def place_of(prune: Prune) -> str:
    return f"{prune.run} {prune.chunk.id}"


@dataclass(frozen=True)
class Queue:
    ledger: Ledger
    sealer: Sealer
    reviews: Reviews

    async def page(
        self, reader: Reader, corpus: Corpus, asked: ListSuspectsRequest, after: str, limit: int
    ) -> list[Prune]:
        await self.sealer.catch_up(corpus.id)
        query = (
            self._waiting(reader, corpus, asked).order_by(*(column.desc() for column in _ORDER)).limit(limit)
        )
        if asked.only_strong:
            query = query.where(_IS_STRONG)
        if after:
            run, _, chunk = after.partition(" ")
            last = suspects.alias()
            strength = select(last.c.strength).filter_by(run=run, chunk=chunk).scalar_subquery()
            query = query.where(tuple_(*_ORDER) < tuple_(strength, run, chunk))
        prunes = []
        for run, chunk, strength in await self.ledger.database.rows(
            *compiled(query.add_columns(suspects.c.strength))
        ):
            if prune := await self.reviews.prune(reader, run, chunk):
                prune.strength, prune.strong = strength, strength >= STRONG
                prunes.append(prune)
        return prunes

    async def sizes(self, reader: Reader, corpus: Corpus, asked: ListSuspectsRequest) -> tuple[int, int]:
        """The size of the whole queue, and how many of its suspects are strong."""
        query = self._waiting(reader, corpus, asked).with_only_columns(
            func.count(), func.count().filter(_IS_STRONG)
        )
        [(waiting, strong)] = await self.ledger.database.rows(*compiled(query))
        return waiting, strong

    async def left_out(self, reader: Reader, corpus: Corpus) -> LeftOut:
        """It takes no selector, with which a reviewer could probe the runs that are closed to them."""
        return await self.reviews.left_out(reader, suspects, governed_by(corpus.id), IS_LIVE, _IS_UNJUDGED)

    def _waiting(
        self, reader: Reader, corpus: Corpus, asked: ListSuspectsRequest
    ) -> Select[*tuple[Any, ...]]:
        return open_to(reader, suspects).where(
            *selection.run_conditions(self.ledger, corpus, asked.selector), _IS_UNJUDGED
        )
