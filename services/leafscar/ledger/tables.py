"""The ledger's own tables, as SQLAlchemy Core names them."""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, FromClause, Integer, LargeBinary, Text, and_, select

from leafscar.ledger.projections.tables import TIME, declare

events = declare("events", stream=Text, seq=Integer, key_id=Integer, mac=LargeBinary, record=LargeBinary)
contents = declare("contents", stream=Text, seq=Integer, salt=LargeBinary, body=LargeBinary)
outbox = declare("outbox", id=BigInteger, stream=Text, seq=Integer, queued=TIME)
log = declare("log", position=BigInteger, stream=Text, seq=Integer, hash=LargeBinary)


def at(table: FromClause, stream: ColumnElement[Any], seq: ColumnElement[Any] | int) -> ColumnElement[bool]:
    """Picks one event's row of any of these tables."""
    return and_(table.c.stream == stream, table.c.seq == seq)


stored_events = select(events, contents.c.salt, contents.c.body).outerjoin_from(
    events, contents, at(contents, events.c.stream, events.c.seq)
)
"""Its columns are those of `store.Row`."""
