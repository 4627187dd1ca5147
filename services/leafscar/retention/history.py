"""The erasures that a corpus has had."""

from leafscar.corpus.catalog import Corpus
from leafscar.ledger.database import rows, value
from leafscar.ledger.store import Ledger
from leafscar.retention.erasure import describe
from leafscar.v1.retention_pb2 import PastErasure


async def past_erasures(ledger: Ledger, corpus: Corpus, before: int, limit: int) -> list[PastErasure]:
    """Newest first, from the one before that seq."""
    query = "SELECT seq FROM erasures WHERE corpus = %s AND seq < %s ORDER BY seq DESC LIMIT %s"
    past = []
    async with ledger.database.connection() as connection:
        for (seq,) in await rows(connection, query, (corpus.id, before, limit)):
            [event] = await ledger.events(connection, corpus.id, after=seq - 1, limit=1)
            fact = event.erasure_applied
            caller = await value(connection, "SELECT name FROM callers WHERE actor = %s", (event.actor,))
            past.append(
                PastErasure(
                    erasure=await describe(connection, corpus, fact),
                    seq=seq,
                    create_time=event.time,
                    caller=caller or event.actor,
                    reason=fact.content.reason,
                    override_retention=fact.content.override_retention * fact.retention_overridden,
                    disposal=fact.disposal,
                )
            )
    return past
