"""The releases that have served a ledger. They are recorded as events, so the database's owner cannot forge one."""

import re
from importlib.metadata import version

from leafscar.ledger import log
from leafscar.ledger.postgres import Connection
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import ReleaseStarted

STREAM = "releases"
CODE_VERSION = version("leafscar")


async def announce(ledger: Ledger) -> None:
    """Records this release, unless it is already recorded."""
    async with ledger.database.transaction(STREAM) as connection:
        if all(release.code_version != CODE_VERSION for release in await started(ledger, connection)):
            release = ReleaseStarted(code_version=CODE_VERSION, log_size=await log.size(connection))
            await ledger.write(connection, STREAM, Author(), Event(release_started=release))


async def started(ledger: Ledger, connection: Connection) -> list[ReleaseStarted]:
    """The releases in order of first start. Every release must write these events so that any other can read them."""
    return [event.release_started for event in await ledger.events(connection, STREAM)]


def is_newer(release: ReleaseStarted) -> bool:
    """Whether the release is newer than this one, and so may derive the read tables differently."""
    return _numbers(release.code_version) > _numbers(CODE_VERSION)


def _numbers(code_version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", code_version)[:3]]
