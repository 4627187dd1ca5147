"""The erasures that a corpus has had."""

from leafscar.corpus.catalog import Corpus
from leafscar.governance.access.users import name_actors
from leafscar.governance.retention.erasure import describe
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, rows
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import PastErasure


async def past_erasures(ledger: Ledger, corpus: Corpus, before: int, limit: int) -> list[PastErasure]:
    """The corpus's erasures before seq `before`, newest first."""
    query = "SELECT seq FROM erasures WHERE corpus = %s AND seq < %s ORDER BY seq DESC LIMIT %s"
    async with ledger.database.connection() as connection:
        events: list[Event] = []
        for (seq,) in await rows(connection, query, (corpus.id, before, limit)):
            events += await ledger.events(connection, corpus.id, after=seq - 1, limit=1)
        await name_actors(connection, events)
        return [await _past(connection, corpus, event) for event in events]


async def _past(connection: Connection, corpus: Corpus, event: Event) -> PastErasure:
    fact = event.erasure_applied
    return PastErasure(
        erasure=await describe(connection, corpus, fact),
        seq=event.seq,
        create_time=event.time,
        caller=event.actor_name or event.actor,
        reason=fact.content.reason,
        override_retention=fact.content.override_retention if fact.retention_overridden else "",
        disposal=fact.disposal,
    )
