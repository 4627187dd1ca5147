"""The history of what decides searches: the service's release, models and wording, and each corpus's index."""

from collections.abc import Mapping

from leafscar.ledger.postgres import Connection
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.v1.backtest_facts_pb2 import Difference, SetUpChanged
from leafscar.v1.events_pb2 import Event

STREAM = "changes"

Parts = Mapping[str, str]
"""A set-up, by the names in `Difference.part`."""


def differences(before: Parts, after: Parts) -> list[Difference]:
    both = (
        Difference(part=part, before=before.get(part, ""), after=after.get(part, ""))
        for part in {**after, **before}
    )
    return [each for each in both if each.before != each.after]


async def write(
    ledger: Ledger, connection: Connection, author: Author, corpus: str, before: Parts, after: Parts
) -> None:
    """Call it in the transaction that makes the change."""
    if changed := differences(before, after):
        fact = SetUpChanged(corpus=corpus, differences=changed)
        await ledger.write(connection, STREAM, author, Event(set_up_changed=fact))


async def announce(ledger: Ledger, parts: Parts) -> None:
    """Records how a replica that starts differs from the last one that did."""
    async with ledger.database.transaction(STREAM) as connection:
        facts = (event.set_up_changed for event in await ledger.events(connection, STREAM))
        before = {each.part: each.after for fact in facts if not fact.corpus for each in fact.differences}
        await write(ledger, connection, Author(), "", before, parts)
