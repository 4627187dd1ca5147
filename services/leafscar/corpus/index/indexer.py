"""Keeps each corpus's OpenSearch index and its cards in step with Postgres. Any replicas may do it at once."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

import structlog
from psycopg.rows import TupleRow

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.index import layout
from leafscar.corpus.index.opensearch import Change, Indexes, IndexMissing
from leafscar.corpus.index.register import Register
from leafscar.corpus.scope import EVERYONE, STILL_VALID
from leafscar.errors import LeafscarError, Unavailable
from leafscar.ledger import Author, Ledger, passages
from leafscar.ledger.changes import write as write_change
from leafscar.ledger.passages import StoredPassage
from leafscar.ledger.postgres import Connection, DatabaseUnavailable, rows
from leafscar.operations.turns import in_thread, one_ahead
from leafscar.record.format import NotYet

_PAGE = 250
_CORPORA_AT_ONCE = 4
# Each chunk of each changed version. Fields that a version's chunks share come with its first chunk on the page.
_CHANGES = """
    SELECT version, n, n >= first_chunk, changed, valid_from, valid_to,
           CASE WHEN opens THEN readers END, CASE WHEN opens THEN own_walls END, CASE WHEN opens THEN facets END
    FROM (SELECT d.*, n, n = CASE d.version WHEN %(version)s THEN %(chunk)s + 1 ELSE 0 END AS opens
          FROM (SELECT * FROM versions WHERE corpus = %(corpus)s AND changed > %(reached)s
                AND valid_from <= %(target)s AND version >= %(version)s ORDER BY version LIMIT %(versions)s) d,
          generate_series(CASE d.version WHEN %(version)s THEN %(chunk)s + 1 ELSE 0 END,
                          d.first_chunk + d.chunks - 1) AS n
          ORDER BY d.version, n LIMIT %(page)s) c
    ORDER BY version, n"""

logger = structlog.get_logger()


class _Index(NamedTuple):
    generation: str
    version: int


class Indexer:
    def __init__(self, ledger: Ledger, indexes: Indexes, register: Register) -> None:
        self._register = register
        self._ledger, self._database, self._indexes = ledger, ledger.database, indexes
        self._known: dict[str, _Index] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._background: dict[str, asyncio.Task[None]] = {}
        self._background_slots = asyncio.Semaphore(_CORPORA_AT_ONCE)

    async def reach(self, corpus: Corpus, version: int) -> str:
        """The name of the corpus's index, once it reflects that version."""
        if self._behind(corpus, version):
            async with self._locks[corpus.id]:
                if self._behind(corpus, version):
                    await self._catch_up(corpus)
        return index_name(corpus, self._known[corpus.id].generation)

    async def layout_of(self, corpus: Corpus) -> str:
        """That of the index which this replica would search. It asks nothing of OpenSearch."""
        if corpus.id not in self._known:
            query = "SELECT generation FROM search_indexes WHERE corpus = %s"
            for (generation,) in await self._database.rows(query, (corpus.id,)):
                self._known.setdefault(corpus.id, _Index(generation, 0))
        known = self._known.get(corpus.id)
        return layout.name_of(known.generation if known else self._new_generation(corpus))

    async def catch_up(self, corpus: Corpus) -> None:
        async with self._locks[corpus.id]:
            await self._catch_up(corpus)

    async def catch_up_all(self) -> None:
        """Starts the indexing that a crash or an OpenSearch outage left undone. Each corpus has its own background
        task, so that a slow or stuck corpus blocks no other."""
        query = """SELECT id FROM corpora c LEFT JOIN search_indexes i ON i.corpus = c.id
                   LEFT JOIN registers r ON r.corpus = c.id
                   WHERE c.version > least(coalesce(i.version, 0), coalesce(r.version, 0))"""
        self._background = {corpus: task for corpus, task in self._background.items() if not task.done()}
        for (corpus_id,) in await self._database.rows(query):
            if corpus_id not in self._background:
                self._background[corpus_id] = asyncio.create_task(self._catch_up_in_background(corpus_id))

    async def close(self) -> None:
        for task in self._background.values():
            task.cancel()
        await asyncio.gather(*self._background.values(), return_exceptions=True)

    async def build_beside(
        self, author: Author, corpus: Corpus, *, afresh: bool = False
    ) -> AsyncIterator[tuple[int, int]]:
        """Builds an index while the old one serves, if the settings have changed or `afresh`. Yields progress."""
        await self.catch_up(corpus)
        old = self._known[corpus.id].generation
        generation = self._new_generation(corpus, like=old if afresh else "")
        if layout.name_of(old) == layout.name_of(generation) and not afresh:
            await self._drop_others(corpus)
            return
        await self._indexes.create(index := index_name(corpus, generation), corpus.analyzer)
        begin = """UPDATE search_indexes SET next_generation = %(generation)s WHERE corpus = %(corpus)s
                   RETURNING (SELECT version FROM corpora WHERE id = corpus),
                             (SELECT coalesce(sum(first_chunk + chunks), 0) FROM versions WHERE corpus = %(corpus)s)"""
        at = {"corpus": corpus.id, "generation": generation}
        [(target, total)], done = await self._database.rows(begin, at), 0
        await self._drop_others(corpus)
        async with aclosing(one_ahead(self._changes(corpus, generation, 0, target))) as pages:
            async for changes in pages:
                await self._indexes.write(index, changes)
                done += len(changes)
                yield done, max(done, total)
        await self._indexes.refresh(index)
        switch = """UPDATE search_indexes SET generation = next_generation, next_generation = NULL, version = %(target)s
                    WHERE corpus = %(corpus)s AND next_generation = %(generation)s RETURNING true"""
        async with self._database.transaction() as connection:
            if not await rows(connection, switch, at | {"target": target}):
                raise Unavailable("Another reindex of this corpus has taken over.")
            await self._record(connection, author, corpus, old, generation)
        await self.catch_up(corpus)
        await self._drop_others(corpus)

    async def _drop_others(self, corpus: Corpus) -> None:
        """Drops the other indexes. A replica that still uses one finds it missing, and looks up the current one."""
        query = (
            "SELECT generation, coalesce(next_generation, generation) FROM search_indexes WHERE corpus = %s"
        )
        [generations] = await self._database.rows(query, (corpus.id,))
        now, coming = (index_name(corpus, each) for each in generations)
        await self._indexes.drop(index_name(corpus, ""), keep=now, also=coming)

    async def start_over(self, corpus: Corpus, *, lost: str = "") -> None:
        """Begins a new index. With `lost`, only if that index is still the current one."""
        current = "SELECT generation FROM search_indexes WHERE corpus = %s FOR UPDATE"
        begin = "UPDATE search_indexes SET generation = %s, version = 0 WHERE corpus = %s"
        async with self._database.transaction() as connection:
            for (old,) in await rows(connection, current, (corpus.id,)):
                if lost in ("", index_name(corpus, old)):
                    await connection.execute(
                        begin, (new := self._new_generation(corpus, like=old), corpus.id)
                    )
                    await self._record(connection, Author(), corpus, old, new)
        self._known.pop(corpus.id, None)

    async def _record(
        self, connection: Connection, author: Author, corpus: Corpus, old: str, new: str
    ) -> None:
        before, after = ({"index layout": layout.name_of(each)} for each in (old, new))
        await write_change(self._ledger, connection, author, corpus.id, before, after)

    def _new_generation(self, corpus: Corpus, like: str = "") -> str:
        """It has the shards of the generation that it is `like`, or else those of the settings."""
        return layout.new_generation(
            corpus.analyzer, layout.shards_of(like) if like else self._indexes.shards
        )

    def _behind(self, corpus: Corpus, version: int) -> bool:
        return corpus.id not in self._known or self._known[corpus.id].version < version

    async def _catch_up_in_background(self, corpus_id: str) -> None:
        with suppress(LeafscarError):  # It is noted as the index's trouble.
            async with self._background_slots:
                async with self._database.connection() as connection:
                    corpus = await catalog.find(connection, corpus_id)
                if corpus:
                    await self.catch_up(corpus)

    async def _catch_up(self, corpus: Corpus) -> None:
        try:
            with suppress(IndexMissing):
                return await self._index(corpus)
            await self._index(corpus)
        except (DatabaseUnavailable, NotYet):
            raise  # Neither says anything of the index.
        except LeafscarError as error:
            note = """UPDATE search_indexes SET trouble = %(cause)s
                      WHERE corpus = %(corpus)s AND trouble IS DISTINCT FROM %(cause)s RETURNING true"""
            if await self._database.rows(note, {"corpus": corpus.id, "cause": str(error)}):
                logger.error("an index is stuck", corpus=corpus.id, cause=str(error))
            raise

    async def _index(self, corpus: Corpus) -> None:
        begin = "INSERT INTO search_indexes VALUES (%s, %s, 0) ON CONFLICT DO NOTHING"
        await self._database.execute(begin, (corpus.id, self._new_generation(corpus)))
        query = """SELECT generation, next_generation, i.version, c.version, c.deleted
                   FROM search_indexes i JOIN corpora c ON c.id = i.corpus WHERE c.id = %s"""
        [(generation, coming, reached, target, deleted)] = await self._database.rows(query, (corpus.id,))
        await self._register.catch_up(corpus.id, target)
        index = index_name(corpus, generation)
        if deleted:
            await self._indexes.drop(index_name(corpus, ""))
        elif reached < target:
            if not reached:
                await self._indexes.create(index, layout.analyzer_of(generation))
                await self._indexes.drop(index_name(corpus, ""), keep=index)
            try:
                async with aclosing(one_ahead(self._changes(corpus, generation, reached, target))) as pages:
                    async for changes in pages:
                        await self._indexes.write(index, changes)
                        if coming:
                            await self._delete_from(index_name(corpus, coming), changes)
                await self._indexes.refresh(index)
            except IndexMissing:
                await self.start_over(corpus, lost=index)
                raise
        done = """UPDATE search_indexes SET version = greatest(version, %s), trouble = NULL
                  WHERE (corpus, generation) = (%s, %s)"""
        await self._database.execute(done, (target, corpus.id, generation))
        self._known[corpus.id] = _Index(generation, target)

    async def _delete_from(self, coming: str, changes: Sequence[Change]) -> None:
        """An erasure must also reach an index that is being built, whose builder may be gone."""
        if deletions := [change for change in changes if not change[2]]:
            with suppress(IndexMissing):
                await self._indexes.write(coming, deletions)
                await self._indexes.refresh(coming)

    async def _changes(
        self, corpus: Corpus, generation: str, reached: int, target: int
    ) -> AsyncIterator[list[Change]]:
        """Each chunk of each changed version, in its current state, which may be newer than the target."""
        at = {"corpus": corpus.id, "reached": reached, "target": target, "version": 0, "chunk": 0}
        at |= {"page": _PAGE, "versions": _PAGE + 1}
        while page := await self._database.rows(_CHANGES, at):
            async with self._database.connection() as connection:
                found = await passages.named(
                    connection, [f"{v}_{n}" for v, n, is_live, *_ in page if is_live]
                )
            yield await in_thread(_as_changes, page, found, generation)
            at |= {"version": page[-1][0], "chunk": page[-1][1]}


def _as_changes(
    page: Sequence[TupleRow], found: Mapping[str, StoredPassage], generation: str
) -> list[Change]:
    changes = []
    for version, chunk, _, changed, valid_from, valid_to, readers, walls, facets in page:
        if facets is not None:
            shared = {
                "version": version,
                "valid_from": valid_from,
                "valid_to": valid_to or STILL_VALID,
                "readers": (readers or [EVERYONE]) + walls,
                "facets": facets,
            }
        passage = found.get(id_ := f"{version}_{chunk}")
        fields = (
            {**layout.fields_of(passage.peek(), generation), "chunk": chunk, **shared} if passage else None
        )
        changes.append((id_, changed, fields))
    return changes


def index_name(corpus: Corpus, generation: str) -> str:
    return f"leafscar-{corpus.short_id}-{generation}"
