"""What a planted fault can spoil, and how that is undone."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import psycopg

from benchmarks.faults.checker.evidence import Evidence, Json, Stores
from benchmarks.faults.told import NEVER, Document, Grant, Told

PAST_THE_TRIGGERS = "SET session_replication_role = replica"


class Subjects(NamedTuple):
    """One of each thing to spoil."""

    run: str
    """It completed, with results, and is in Postgres."""
    version: int
    """It was not erased. The next two say where it was added."""
    corpus: str
    seq: int
    erased_version: int
    erased: Document
    held: Document
    revoked: Grant

    @classmethod
    def choose(cls, told: Told, evidence: Evidence) -> Self:
        number, version = next(entry for entry in evidence.versions.items() if not entry[1].erasure)
        live = {name for (name,) in evidence.rows("SELECT DISTINCT stream FROM events")}
        return cls(
            run=next(name for name, _ in told.events if name in live and any(told.endings.get(name, ()))),
            version=number,
            corpus=version.corpus,
            seq=version.valid_from,
            erased_version=next(number for number, version in evidence.versions.items() if version.erasure),
            erased=next(document for document in told.documents if document.erased != NEVER),
            held=next(document for document in told.documents if document.standing_holds),
            revoked=next(grant for grant, granted in told.grants.items() if not granted),
        )


@dataclass(frozen=True)
class Scene:
    told: Told
    """A shallow copy: replace its fields, and leave what is in them."""
    connection: psycopg.Connection
    """In a transaction that is rolled back."""
    stores: Stores
    address: str
    """Of a replica."""
    the: Subjects
    undo: ExitStack

    @property
    def corpus_id(self) -> str:
        return self.the.corpus.removeprefix("corpora/")

    def sql(self, statement: str, *parameters: object) -> None:
        self.connection.execute(PAST_THE_TRIGGERS)
        self.connection.execute(statement, parameters)

    def add_event(self, stream: str, record: Json) -> None:
        append = (
            "INSERT INTO events SELECT %s, coalesce(max(seq), 0) + 1, 1, '', %s FROM events WHERE stream = %s"
        )
        self.sql(append, stream, json.dumps(record).encode(), stream)

    def add_chunk(self, text: str) -> None:
        """To the corpus's index in OpenSearch."""
        [index, *_] = self.stores.opensearch("GET", f"leafscar-{self.corpus_id}-*/_alias")
        path = f"{index}/_doc/planted?refresh=true"
        fields = {"text": text, "version": 0, "chunk": 0, "valid_from": 1, "valid_to": 2}
        self.stores.opensearch("PUT", path, fields)
        self.undo.callback(self.stores.opensearch, "DELETE", path)

    def retell(self, document: Document, **changes: object) -> None:
        """The callers were told something else of a document."""
        retold = replace(document, **changes)
        self.told.documents = [retold if each is document else each for each in self.told.documents]
