"""A run's commits. Each is one call of the SQL function `commit_runs`, which may take many runs' commits at once."""

import asyncio
import time
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import NamedTuple

import psycopg

from leafscar.errors import LeafscarError
from leafscar.harness.state import version_of
from leafscar.ledger import stored
from leafscar.ledger.postgres import Database, DatabaseUnavailable, as_json, erasure_lock
from leafscar.ledger.postgres.arrays import ByteaArray
from leafscar.ledger.postgres.database import Busy
from leafscar.ledger.projections.current import ended_row, started_row
from leafscar.ledger.writer import Writer
from leafscar.record.format import chunks_of
from leafscar.v1.run_facts_pb2 import RunStarted

_ERASURE_SECONDS, _RETRY_SECONDS = 60, 0.2
_LARGEST_GROUP = 64
_SENT_WHOLE = 4
"""Up to this many waiting commits go in one group. With more, about half are sent, so that this process can work on one
half while Postgres commits the other."""


class Fenced(Exception):
    """Someone else has appended to the run: a duplicate request, a takeover, a cancel or an erasure."""


@dataclass(eq=False)
class Commit:
    """The events that a run has staged. They are written only if no text that they show has been erased."""

    writer: Writer
    corpora: Sequence[str]
    """Those that govern the run."""
    lease: object = None
    """The `Lease` that is taken with them, if any."""
    access: object = None
    """The `Access` that must still hold, if any."""

    def __post_init__(self) -> None:
        events, (key_id, self.encoded) = self.writer.staged, self.writer.encoded()
        self.corpus = self.corpora[0]
        self.fields = {
            "run": self.writer.stream,
            "seq": events[0].seq,
            "events": len(events),
            "key_id": key_id,
            "corpora": self.corpora,
            "shown": list({version_of(chunk.id) for event in events for chunk in chunks_of(event)}),
            "parents": _parents(events[0].run_started) if events[0].seq == 1 else (),
            "started": started_row(events[0]),
            "ended": ended_row(events[-1]),
            "lease": self.lease,
            "access": self.access,
        }


class _Member(NamedTuple):
    commit: Commit
    committed: asyncio.Future[bool]


class Committer:
    """Group commit: each corpus has one group in flight at a time, while the next group collects. There is no timer."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[str, list[_Member]] = {}
        self._senders: set[asyncio.Task[None]] = set()
        self.held_up: set[Writer] = set()
        """The writers whose commits are waiting for an erasure to end."""

    async def commit(self, commit: Commit, *also: Commit, patience: float) -> None:
        """Commits all or none. While Postgres is down, retries the same bytes for `patience` seconds."""
        # A run's first and last commits also lock rows, on which two replicas' groups could deadlock.
        may_share = not (also or commit.lease or commit.fields["ended"])
        if may_share and await self._in_a_group(commit):
            return None
        deadline = time.monotonic() + patience
        while True:
            try:
                return await self._alone([commit, *also])
            except DatabaseUnavailable as error:
                if isinstance(error, Busy) or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def _alone(self, commits: Sequence[Commit]) -> None:
        while True:
            try:
                return await self._send(commits)
            except Busy as busy:
                await self._wait_out_erasure(commits[0], busy)
            except psycopg.errors.UniqueViolation:
                # The conflicting row may be our own, from a commit whose reply was lost.
                last = commits[0].writer.staged[-1]
                async with self._database.connection() as connection:
                    found = await stored.at(connection, [(last.stream, last.seq)])
                if last.hash not in (each.hash for each in found.values()):
                    raise Fenced from None
                return None

    async def _wait_out_erasure(self, commit: Commit, busy: Busy) -> None:
        self.held_up.add(commit.writer)
        try:
            async with asyncio.timeout(_ERASURE_SECONDS):
                for corpus in commit.corpora:
                    await self._database.until_free(erasure_lock(corpus))
        except TimeoutError:
            raise busy from None
        finally:
            self.held_up.remove(commit.writer)

    async def _in_a_group(self, commit: Commit) -> bool:
        """Whether the group committed. If not, send the commit alone: the fault may be another member's, and
        a group whose reply was lost may have committed all the same."""
        if commit.corpus not in self._waiting:
            self._waiting[commit.corpus] = []
            # A group is everyone's, so it does not wait for the turn of the caller who began it.
            self._senders.add(
                sender := asyncio.create_task(self._send_groups(commit.corpus), context=Context())
            )
            sender.add_done_callback(self._senders.discard)
        self._waiting[commit.corpus].append(
            member := _Member(commit, asyncio.get_running_loop().create_future())
        )
        return await member.committed

    async def _send_groups(self, corpus: str) -> None:
        waiting = self._waiting[corpus]
        try:
            while waiting:
                group = waiting[: min(max(_SENT_WHOLE, (len(waiting) + 1) // 2), _LARGEST_GROUP)]
                if commits := [each.commit for each in group if not each.committed.cancelled()]:
                    await self._send(commits)
                del waiting[: len(group)]
                _resolve(group, committed=True)
        except (LeafscarError, psycopg.Error):  # The member at fault gets it again when it commits alone.
            pass
        finally:
            _resolve(self._waiting.pop(corpus), committed=False)

    async def _send(self, commits: Sequence[Commit]) -> None:
        columns = zip(*(event for commit in commits for event in commit.encoded), strict=True)
        parameters = as_json([commit.fields for commit in commits]), *map(ByteaArray, columns)
        await self._database.rows("SELECT commit_runs(%s, %b, %b, %b, %b)::text", parameters)


def _parents(started: RunStarted) -> list[str]:
    parent = started.fork.run or started.trial.repeats
    return [parent] if parent else [*started.conversation.follows]


def _resolve(members: Sequence[_Member], *, committed: bool) -> None:
    for member in members:
        if not member.committed.cancelled():
            member.committed.set_result(committed)
