"""Creating, finding and deleting corpora."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from google.protobuf.timestamp_pb2 import Timestamp
from psycopg import sql

from leafscar.corpus.vectors import Embedder, Vectors
from leafscar.errors import FailedPrecondition, InvalidArgument, NotFound
from leafscar.ledger import Author, Ledger, Writer, requested
from leafscar.ledger.postgres import Connection, lock, rows
from leafscar.record.format import short_id
from leafscar.record.times import written
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import CorpusCreated, CorpusDeleted

_MOST_DIMENSIONS = 4000  # What pgvector's HNSW takes.
_FEWEST_CHUNK_TOKENS = 50
COLUMNS = """id, name, embedder, dimensions, analyzer, created, version, deleted, retention_days, chunk_tokens,
              vectors, settings_seq, glossary_seq"""
FIND = f"SELECT {COLUMNS} FROM corpora WHERE {{}} IN (id, name) ORDER BY deleted, created DESC LIMIT 1"
"""The query of `find`, with a placeholder for the name."""


@dataclass(frozen=True)
class Corpus:
    id: str
    name: str
    embedder: str
    dimensions: int
    analyzer: str
    created: datetime
    version: int
    deleted: bool
    retention_days: int
    chunk_tokens: int
    own_vectors: str | None
    settings_seq: int
    glossary_seq: int

    @property
    def short_id(self) -> str:
        return self.id.removeprefix("corpora/")

    @property
    def address(self) -> str:
        """What a request must call the corpus. A deleted corpus's name may have passed to another."""
        return self.id if self.deleted else self.name

    @property
    def vectors(self) -> sql.Identifier:
        return sql.Identifier("vectors", self.vectors_name)

    @property
    def vectors_name(self) -> str:
        return self.own_vectors or self.short_id

    def under(self, embedder: str, dimensions: int) -> "Corpus":
        """The corpus as it would be with that embedder. The table's name is the same whoever asks, and whenever."""
        if (embedder, dimensions) == (self.embedder, self.dimensions):
            return self
        table = f"{self.short_id}_{short_id(sha256(f'{embedder} {dimensions}'.encode()).digest())}"
        return replace(self, embedder=embedder, dimensions=dimensions, own_vectors=table)

    def is_set_up_like(self, other: "Corpus") -> bool:
        ours, theirs = ((each.vectors_name, each.analyzer, each.chunk_tokens) for each in (self, other))
        return ours == theirs

    def check_embedder(self, embedder: Embedder) -> None:
        if embedder.name != self.embedder:
            raise FailedPrecondition(
                f"The corpus {self.name} was embedded with {self.embedder}, but the service runs "
                f"{embedder.name}. Set that embedder again, or run `leafscar corpus reindex`."
            )

    def check_vector(self, vector: Vectors) -> None:
        """Checks a vector's dimensions, because a server can put another model behind the same name."""
        if len(vector) != self.dimensions:
            raise FailedPrecondition(
                f"The corpus {self.name} has vectors of {self.dimensions} dimensions, but {self.embedder} now gives "
                f"{len(vector)}. Serve the same model as before."
            )


async def find(connection: Connection, name: str) -> Corpus | None:
    """Finds a corpus by name or resource name. If no live corpus has the name, finds the last that had it."""
    return next((Corpus(*row) for row in await rows(connection, FIND.format("%s"), (name,))), None)


async def live(connection: Connection, name: str) -> Corpus:
    if (corpus := await find(connection, name)) is None or corpus.deleted:
        raise not_found(name)
    return corpus


async def every(connection: Connection) -> list[Corpus]:
    return [Corpus(*row) for row in await rows(connection, f"SELECT {COLUMNS} FROM corpora")]


async def version_at(ledger: Ledger, corpus: Corpus, time: Timestamp) -> int:
    """The corpus's version at that time: the seq of its last event up to then."""
    moment = time.ToDatetime(UTC)
    if moment < corpus.created:
        raise InvalidArgument(
            f"{corpus.name} did not exist then. It was made on {written(corpus.created)}.",
            field="as_of",
        )
    if moment > datetime.now(UTC) + timedelta(days=2):  # The end of today, in any zone, is allowed.
        raise InvalidArgument("The time to search as of lies in the future.", field="as_of")
    low, high = 1, corpus.version
    async with ledger.database.connection() as connection:
        while low < high:
            middle = (low + high + 1) // 2
            event = await ledger.event(connection, corpus.id, middle)
            low, high = (middle, high) if event.time.ToDatetime(UTC) <= moment else (low, middle - 1)
    return low


def check_dimensions(dimensions: int) -> None:
    if dimensions > _MOST_DIMENSIONS:
        raise FailedPrecondition(
            f"The embedder gives {dimensions} dimensions; {_MOST_DIMENSIONS} is the most."
        )


def not_found(name: str) -> NotFound:
    advice = (
        "Name one here. A search takes more in `other_corpora`."
        if "," in name
        else "Make it with `leafscar ingest`."
    )
    return NotFound(f"There is no corpus {name[:100]!r}. {advice}")


@dataclass(frozen=True)
class Catalog:
    ledger: Ledger
    embedder: Embedder
    analyzers: Sequence[str]
    """The default comes first."""
    chunk_tokens: int
    """The default."""
    embedder_source: str

    async def check(self, analyzer: str, chunk_tokens: int) -> int:
        """Refuses settings that no corpus can have, and returns the embedder's dimensions."""
        if analyzer and analyzer not in self.analyzers:
            raise InvalidArgument(
                f"There is no analyzer {analyzer[:40]!r}. Use one of {', '.join(self.analyzers)}."
            )
        check_dimensions(dimensions := await self.embedder.dimensions())
        if 0 < chunk_tokens < _FEWEST_CHUNK_TOKENS:
            raise InvalidArgument(f"A chunk size must be at least {_FEWEST_CHUNK_TOKENS} tokens.")
        return dimensions

    async def create(self, author: Author, name: str, analyzer: str, chunk_tokens: int) -> Corpus:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InvalidArgument("A corpus's name is 1 to 64 letters, digits, dots, dashes and underscores.")
        dimensions = await self.check(analyzer, chunk_tokens)
        async with self.ledger.database.transaction() as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return await live(connection, earlier.stream)
            await lock(connection, f"corpus name {name}")
            if (corpus := await find(connection, name)) and not corpus.deleted:
                if analyzer not in ("", corpus.analyzer) or chunk_tokens not in (0, corpus.chunk_tokens):
                    raise FailedPrecondition(
                        f"The corpus {name} exists, with the analyzer {corpus.analyzer} and chunks of "
                        f"{corpus.chunk_tokens} tokens. `leafscar corpus reindex` changes those."
                    )
                return corpus
            fact = CorpusCreated(
                embedder=self.embedder.name,
                dimensions=dimensions,
                analyzer=analyzer or self.analyzers[0],
                chunk_tokens=chunk_tokens or self.chunk_tokens,
                embedder_source=self.embedder_source,
            )
            fact.content.name = name
            writer = Writer(self.ledger.keys, f"corpora/{short_id()}", author)
            writer.add(requested(Event(corpus_created=fact), author))
            await writer.flush(connection)
            corpus = await live(connection, writer.stream)
            await connection.execute("SELECT create_vectors(%s, %s)", (corpus.short_id, dimensions))
            return corpus

    async def refreshed(self, corpus: Corpus) -> Corpus:
        async with self.ledger.database.connection() as connection:
            return await live(connection, corpus.id)

    async def delete(self, author: Author, corpus: Corpus) -> None:
        async def decide(connection: Connection) -> Event:
            if (now := await find(connection, corpus.id)) is None or now.deleted:
                raise not_found(corpus.name)
            return Event(corpus_deleted=CorpusDeleted())

        await self.ledger.append(corpus.id, author, decide)
