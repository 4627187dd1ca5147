"""What anyone who reads the record must know of it as a whole: whether it verifies, and what restores have lost."""

from google.protobuf.timestamp_pb2 import Timestamp

from leafscar.errors import LedgerBroken
from leafscar.ledger import Ledger, log, stored, verifications
from leafscar.ledger.checkpoints.checkpointer import LOG_STREAM
from leafscar.ledger.postgres import Connection
from leafscar.v1.audit_pb2 import GetLedgerStateResponse
from leafscar.v1.service_facts_pb2 import LogRecovered


async def state_of(ledger: Ledger) -> GetLedgerStateResponse:
    async with ledger.database.connection() as connection:
        last = await verifications.last(ledger.keys, connection)
        state = GetLedgerStateResponse(fails=bool(last.ledger_verified.failed_seq))
        try:
            for row in await stored.of_stream(connection, LOG_STREAM):
                if (event := row.open(ledger.keys)).HasField("log_recovered"):
                    since = await lost_since(ledger, connection, event.log_recovered)
                    state.restores.add(time=event.time, lost_since=since)
        except LedgerBroken:
            state.fails = True
    return state


async def lost_since(ledger: Ledger, connection: Connection, recovered: LogRecovered) -> Timestamp | None:
    """The time of the last event that a checkpoint shows to have survived."""
    place = await log.place_at(connection, max((recovered.lost_from, *recovered.agreed_sizes)) - 1)
    events = await stored.at(connection, [place] if place else [])
    return next((each.open(ledger.keys).time for each in events.values()), None)
