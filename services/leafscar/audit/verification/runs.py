"""Verification, within step 1: each run's passages, erasures and prompts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from operator import attrgetter

from leafscar.audit.verification.findings import Finding, as_problem, warning
from leafscar.errors import NotFound
from leafscar.harness.state import version_of
from leafscar.ledger import Ledger, passages
from leafscar.ledger.keys import once_keys_arrive
from leafscar.ledger.postgres import Connection, int_array, rows
from leafscar.record.format import Broken, Newer, chunks_of, inherited, is_erased_by, takes
from leafscar.record.replay import check_prompts
from leafscar.v1.audit_pb2 import Problem, Verification
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE
from leafscar.v1.service_facts_pb2 import ErasureApplied

_MOST_MATCHED = 50_000
_ERASED_RUNS = "SELECT name, erased FROM runs WHERE name = ANY (%s) AND erased IS NOT NULL"
_ERASED_VERSIONS = "SELECT version FROM versions WHERE version = ANY (%s::int[]) AND erased"


Matched = set[tuple[str, bytes]]
"""Chunk ids, each with the commitment of its stored passage. Valid for one snapshot."""


class RunCheck:
    def __init__(
        self, ledger: Ledger, connection: Connection, summary: Verification, matched: Matched
    ) -> None:
        self._ledger, self._connection, self._summary, self._matched = ledger, connection, summary, matched
        self.met_newer = False

    async def findings(self, runs: Sequence[list[Event]]) -> AsyncIterator[Finding]:
        """Each run is the list of all its events, which are authentic and which this release understands."""
        names = [events[0].stream for events in runs]
        extents = dict[str, str](await rows(self._connection, _ERASED_RUNS, (names,)))
        plain = await self._plain([events for events in runs if events[0].stream not in extents])
        for name, events in zip(names, runs, strict=True):
            if finding := await once_keys_arrive(
                partial(self._of_run, events, extents.get(name), name in plain)
            ):
                yield finding

    async def _plain(self, runs: Sequence[list[Event]]) -> set[str]:
        """The runs whose passages all match and need not be joined in. A shared passage is hashed only once."""
        shown = {
            events[0].stream: {(chunk.id, chunk.commitment) for event in events for chunk in chunks_of(event)}
            for events in runs
            if _quotes_nothing(events[0]) and not any(event.erased for event in events)
        }
        if len(self._matched) > _MOST_MATCHED:
            self._matched.clear()
        wanted = {id_ for chunks in shown.values() for id_, _ in chunks - self._matched}
        found = await passages.named(self._connection, wanted)
        self._matched.update((id_, each.text.commitment()) for id_, each in found.items())
        return {name for name, chunks in shown.items() if chunks <= self._matched}

    async def _of_run(self, events: list[Event], extent: str | None, is_plain: bool) -> Finding | None:
        try:
            missed = None if is_plain else await self._texts(events, extent)
            parent = events[0].run_started.fork.run
            before = (
                inherited(events[0], await self._ledger.history(self._connection, parent)) if parent else []
            )
            self._summary.prompts += check_prompts(before + events)
        except Newer:
            self.met_newer = True
            return None
        except Broken as broken:
            return as_problem(broken)
        except NotFound:
            return Problem(
                stream=events[0].stream, seq=1, message="the run that it was forked from is missing"
            )
        await asyncio.sleep(0)
        return missed

    async def _texts(self, events: list[Event], extent: str | None) -> Finding | None:
        """Joins the passages in. Warns about a run that an erasure by release 0.1.0 missed."""
        run, erasure = events[0].stream, ErasureApplied()
        if extent:
            (erasure.erased_runs if extent == "whole" else erasure.redacted_runs).append(run)
        for event in events:
            if event.commitment and not event.erased and takes(erasure, event):
                raise Broken(run, event.seq, "its content was erased, and is back")
        await passages.attach_to(self._connection, events)
        chunks = (chunk for event in events for chunk in chunks_of(event))
        if missing := {version_of(chunk.id) for chunk in chunks if not chunk.HasField("passage")}:
            erased = await rows(self._connection, _ERASED_VERSIONS, (int_array(missing),))
            erasure.versions.extend(version for (version,) in erased)
        for event in filter(attrgetter("erased"), events):
            self._summary.erased_events += 1
            if not is_erased_by(event, [erasure]):
                raise Broken(run, event.seq, "text is missing, and no erasure accounts for it")
        if erasure.versions and not extent:
            return warning(
                f"it was shown document version {min(erasure.versions)}, whose erasure did not reach it. "
                "Erase that document again, or this run",
                run,
            )
        return None


def _quotes_nothing(start: Event) -> bool:
    """Whether the run's prompts only name its passages, as with a policy that reads the state."""
    return start.run_started.prompt_format == PROMPT_FORMAT_STATE and not start.run_started.fork.run
