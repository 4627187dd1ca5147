"""The journal holds a run's state and its staged events. `Journals` loads and commits journals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.governance.access.permissions import Access, Caller, searcher_of
from leafscar.harness.fold import apply, fold
from leafscar.harness.state import Run, governing
from leafscar.ledger import Author, Ledger, Sealer, Writer
from leafscar.ledger.commits import Commit, Committer
from leafscar.operations.telemetry import Telemetry
from leafscar.search.runs.leases import Lease
from leafscar.v1.common_pb2 import Failure
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import RunFailed

# How long a commit is retried while Postgres is down: by a worker, and while a caller waits for it.
_WORKERS_SECONDS, _CALLERS_SECONDS = 60, 3


class Journal:
    """A run's state and its uncommitted events. A journal does no I/O."""

    def __init__(self, history: Sequence[Event], writer: Writer, searcher: Caller) -> None:
        self.writer, self.searcher = writer, searcher
        self.run = fold([*history, *writer.staged])
        """The state including the staged events. No staged event may leave the process until it is committed."""
        self.corpora = governing(self.run.started)
        self.loaded = [event for event in history if event.stream == writer.stream]
        """The run's own events that were already in the ledger when it was loaded."""

    @property
    def is_new(self) -> bool:
        return self.writer.seq == len(self.writer.staged)

    def add(self, event: Event) -> None:
        self.extend([event], apply(self.run, event))

    def extend(self, events: Sequence[Event], after: Run) -> None:
        """Adds events that the harness has folded already."""
        self.run = after
        for event in events:
            self.writer.add(event)

    def fail(self, failure: Failure.ValueType, message: str) -> None:
        self.add(Event(run_failed=RunFailed(failure=failure, content=RunFailed.Content(message=message))))


class Admission(NamedTuple):
    """The lease and rollouts that are written with the first commit of a caller's request."""

    lease: Lease
    rollouts: Sequence[tuple[Journal, Lease]] = ()


@dataclass(frozen=True)
class Journals:
    ledger: Ledger
    committer: Committer
    sealer: Sealer
    telemetry: Telemetry

    def begin(
        self, name: str, author: Author, searcher: Caller, start: Event, inherited: Sequence[Event] = ()
    ) -> Journal:
        writer = Writer(self.ledger.keys, name, author)
        writer.add(start)
        return Journal(inherited, writer, searcher)

    async def load(self, name: str, actor: str = "", user: str = "") -> Journal:
        """Loads a run's journal. New events are written as the run's owner, unless an actor is given."""
        history = await self.ledger.read_history(name)
        start, last = next(event for event in history if event.stream == name), history[-1]
        author = Author(actor or start.actor, start.trace_id, user=user if actor else start.user)
        async with self.ledger.database.connection() as connection:
            searcher = await searcher_of(connection, start)
        return Journal(history, Writer(self.ledger.keys, name, author, last.seq, last.hash), searcher)

    async def commit(
        self,
        journal: Journal,
        access: Access | None = None,
        admission: Admission | None = None,
        *,
        caller_waits: bool = False,
    ) -> Sequence[Event]:
        """Commits the staged events, and returns them. Raises `Fenced` if someone else has appended first."""
        if not journal.writer.staged:
            return []
        corpora, (lease, rollouts) = journal.corpora, admission or (None, ())
        with self.telemetry.stage("commit"):
            await self.committer.commit(
                Commit(journal.writer, corpora, lease, access),
                *(Commit(rollout.writer, corpora, its_lease) for rollout, its_lease in rollouts),
                patience=_CALLERS_SECONDS if caller_waits or admission else _WORKERS_SECONDS,
            )
        events = journal.writer.committed()
        self.sealer.expect(events)
        self.telemetry.committed(journal.run, events)
        return events

    def is_held_up(self, journal: Journal) -> bool:
        """Whether the journal's commit is waiting for an erasure to end."""
        return journal.writer in self.committer.held_up
