"""Legal holds and the minimum retention period."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.corpus import documents
from leafscar.corpus.catalog import Corpus
from leafscar.errors import InvalidArgument, NotFound
from leafscar.ledger.database import Connection, rows, value
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.record.format import short_id
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import Hold


def stream_of(corpus: Corpus) -> str:
    return f"{corpus.id}/retention"


def reason_of(text: str) -> facts.Reason:
    if not text.strip():
        raise InvalidArgument("Give a reason for the record.")
    return facts.Reason(reason=text)


async def blockers(
    connection: Connection, corpus: Corpus, document_key: str, versions: Sequence[int], runs: Sequence[str]
) -> tuple[list[str], bool]:
    """The holds that cover any of this, and whether any of it is within the retention period."""
    query = """
        SELECT ARRAY(SELECT id FROM holds WHERE corpus = c.id
                     AND (num_nonnulls(document_key, run) = 0 OR document_key = %(key)s OR run = ANY (%(runs)s))),
               retention_days > 0 AND coalesce(now() - make_interval(days => retention_days) < greatest(
                   (SELECT max(created) FROM versions WHERE version = ANY (%(versions)s)),
                   (SELECT max(created) FROM runs WHERE name = ANY (%(runs)s))), false)
        FROM corpora c WHERE id = %(corpus)s"""
    parameters = {"corpus": corpus.id, "key": document_key, "versions": list(versions), "runs": list(runs)}
    [(holds, too_young)] = await rows(connection, query, parameters)
    return holds, too_young


@dataclass(frozen=True)
class Holds:
    ledger: Ledger

    async def place(self, author: Author, corpus: Corpus, document_id: str, run: str, reason: str) -> str:
        key = document_id and documents.document_key(self.ledger.keys, corpus, document_id)
        placed = facts.HoldPlaced(hold=short_id(), document_key=key, run=run, content=reason_of(reason))

        async def decide(connection: Connection) -> Event:
            query = "SELECT true FROM versions WHERE document_key = %s AND NOT erased"
            if key and not await value(connection, query, (key,)):
                raise documents.not_found(corpus, document_id)
            query = "SELECT true FROM runs WHERE (name, corpus) = (%s, %s)"
            if run and not await value(connection, query, (run, corpus.id)):
                raise NotFound(f"There is no run {run[:100]!r} in {corpus.name}.")
            return Event(hold_placed=placed)

        return (await self.ledger.record(stream_of(corpus), author, decide)).hold_placed.hold

    async def release(self, author: Author, corpus: Corpus, hold: str, reason: str) -> None:
        async def decide(connection: Connection) -> Event:
            if not await value(
                connection, "SELECT true FROM holds WHERE (id, corpus) = (%s, %s)", (hold, corpus.id)
            ):
                raise NotFound(f"No hold {hold[:40]!r} is in force in {corpus.name}.")
            return Event(hold_released=facts.HoldReleased(hold=hold, content=reason_of(reason)))

        await self.ledger.record(stream_of(corpus), author, decide)

    async def set_retention(self, author: Author, corpus: Corpus, days: int, reason: str) -> None:
        event = Event(retention_set=facts.RetentionSet(days=days, content=reason_of(reason)))
        await self.ledger.record(stream_of(corpus), author, event)

    async def in_force(self, corpus: Corpus, after: str, limit: int) -> list[Hold]:
        holds = []
        async with self.ledger.database.connection() as connection:
            query = "SELECT seq FROM holds WHERE corpus = %s AND id > %s ORDER BY id LIMIT %s"
            for (seq,) in await rows(connection, query, (corpus.id, after, limit)):
                [event] = await self.ledger.events(connection, stream_of(corpus), after=seq - 1, limit=1)
                placed = event.hold_placed
                hold = Hold(
                    id=placed.hold, run=placed.run, reason=placed.content.reason, create_time=event.time
                )
                latest = "document_key = %s ORDER BY version DESC LIMIT 1"
                for version in await documents.select_versions(
                    connection, self.ledger.keys, latest, (placed.document_key,)
                ):
                    hold.document_id = version.described.id
                holds.append(hold)
        return holds
