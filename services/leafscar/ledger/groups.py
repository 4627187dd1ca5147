"""Group commit: what many runs have ready goes to Postgres as one statement, with one flush to disk."""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import psycopg
from psycopg.abc import QueryNoTemplate

from leafscar.errors import LeafscarError
from leafscar.ledger.postgres.database import Database, Parameters, Statement, as_one

_LARGEST = 64
_SENT_WHOLE = 4
"""Up to this many waiting commits go in one group. Of more, about half go, so that this process has work to do
for one half while Postgres commits the other."""


class _Member(NamedTuple):
    calls: Sequence[Statement]
    committed: asyncio.Future[bool]


class Groups:
    """A corpus has one group under way at a time, and the next gathers meanwhile. Nothing waits on a timer."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[str, list[_Member]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    async def commit(self, corpus: str, calls: Sequence[Statement]) -> bool:
        """Whether the group committed. If not, send the calls alone: the fault may be another member's, and
        a group whose reply was lost may have committed all the same."""
        if corpus not in self._waiting:
            self._waiting[corpus] = []
            self._senders.add(sender := asyncio.create_task(self._send_all(corpus)))
            sender.add_done_callback(self._senders.discard)
        self._waiting[corpus].append(member := _Member(calls, asyncio.get_running_loop().create_future()))
        return await member.committed

    async def _send_all(self, corpus: str) -> None:
        waiting = self._waiting[corpus]
        try:
            while waiting:
                size = min(max(_SENT_WHOLE, (len(waiting) + 1) // 2), _LARGEST)
                group = waiting[:size]
                if calls := [call for each in group if not each.committed.cancelled() for call in each.calls]:
                    await self._send(*as_one(calls))
                del waiting[: len(group)]
                _tell(group, committed=True)
        except (LeafscarError, psycopg.Error):  # The member at fault meets it again when it commits alone.
            pass
        finally:
            _tell(self._waiting.pop(corpus), committed=False)

    async def _send(self, query: QueryNoTemplate, parameters: Parameters) -> None:
        """With a raw cursor: psycopg does not cache the placeholders of so long a statement."""
        async with self._database.connection() as connection:
            await psycopg.AsyncRawCursor(connection).execute(_numbered(query), parameters)


@lru_cache(maxsize=256)
def _numbered(query: str) -> bytes:
    numbers = count(1)
    return re.sub("%[sb]", lambda _: f"${next(numbers)}", query).encode()


def _tell(members: Sequence[_Member], *, committed: bool) -> None:
    for member in members:
        if not member.committed.cancelled():
            member.committed.set_result(committed)
