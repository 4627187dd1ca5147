"""Verification, within step 1: each run's passages, erasures and prompts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import cached_property, partial
from typing import Any

from leafscar.audit.findings import Finding, as_problem, warning
from leafscar.errors import NotFound
from leafscar.harness.state import version_of
from leafscar.ledger.database import Connection, int_array, rows
from leafscar.ledger.keys import once_keys_arrive
from leafscar.ledger.passages import passages
from leafscar.ledger.store import Ledger
from leafscar.record.format import (
    Broken,
    Newer,
    Salted,
    attach,
    chunks_of,
    inherited,
    is_erased_by,
    is_opening,
)
from leafscar.record.replay import check_prompts
from leafscar.v1.audit_pb2 import Problem, Verification
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE
from leafscar.v1.service_facts_pb2 import ErasureApplied

_KEPT_PASSAGES = 5000
_ERASED_RUNS = "SELECT name, erased FROM runs WHERE name = ANY (%s) AND erased IS NOT NULL"
_ERASED_VERSIONS = "SELECT version FROM versions WHERE version = ANY (%s::int[]) AND erased"


class _Kept(Salted):
    """A passage that is hashed and parsed once, however many runs were shown it."""

    def commitment(self) -> bytes:
        return self._commitment

    def read(self, kind: type[Any]) -> Any:
        return self._passage

    @cached_property
    def _commitment(self) -> bytes:
        return super().commitment()

    @cached_property
    def _passage(self) -> Passage:
        return super().read(Passage)


class RunCheck:
    def __init__(self, ledger: Ledger, connection: Connection, summary: Verification) -> None:
        self._ledger, self._connection, self._summary = ledger, connection, summary
        self._passages: dict[str, Salted] = {}
        self._committed: set[tuple[str, bytes]] = set()
        """The id and the commitment of each of those."""
        self.met_newer = False

    async def findings(self, runs: Sequence[list[Event]]) -> AsyncIterator[Finding]:
        """Each run is all its events, which are sound and understood."""
        shown = [
            {(chunk.id, chunk.commitment) for event in events for chunk in chunks_of(event)}
            for events in runs
        ]
        if len(self._passages) > _KEPT_PASSAGES:
            self._passages, self._committed = {}, set()
        wanted = {id_ for id_, _ in set().union(*shown) - self._committed}
        for id_, text in (await passages(self._connection, wanted)).items():
            self._passages[id_] = kept = _Kept(*text)
            self._committed.add((id_, kept.commitment()))
        extents = dict[str, str](
            await rows(self._connection, _ERASED_RUNS, ([events[0].stream for events in runs],))
        )
        for events, chunks in zip(runs, shown, strict=True):
            amiss = {id_ for id_, _ in chunks - self._committed}
            if finding := await once_keys_arrive(
                partial(self._of_run, events, amiss, extents.get(events[0].stream))
            ):
                yield finding

    async def _of_run(self, events: list[Event], amiss: set[str], extent: str | None) -> Finding | None:
        """`amiss` has the chunks whose passages are gone, or do not match."""
        try:
            missed = await self._texts(events, amiss, extent)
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

    async def _texts(self, events: list[Event], amiss: set[str], extent: str | None) -> Finding | None:
        """Warns of a run that an erasure by release 0.1.0 passed over."""
        run, asked = events[0].stream, (int_array(map(version_of, amiss)),)
        versions = (
            [each for (each,) in await rows(self._connection, _ERASED_VERSIONS, asked)] if amiss else []
        )
        erasure = ErasureApplied(
            versions=versions,
            erased_runs=[run] * (extent == "whole"),
            redacted_runs=[run] * (extent == "redacted"),
        )
        started = events[0].run_started
        # The prompt of a policy that reads the state names its passages, and does not quote them.
        needs_text = amiss or extent or started.fork.run or started.prompt_format != PROMPT_FORMAT_STATE
        for event in events:
            if (
                extent
                and event.commitment
                and not event.erased
                and (extent == "whole" or not is_opening(event))
            ):
                raise Broken(run, event.seq, "its content was erased, and is back")
            if needs_text or event.erased:
                attach(event, self._passages)
            if event.erased:
                self._summary.erased_events += 1
                if not is_erased_by(event, [erasure]):
                    raise Broken(run, event.seq, "text is missing, and no erasure accounts for it")
        if versions and not extent:
            return warning(
                f"it was shown document version {min(versions)}, whose erasure did not reach it. "
                "Erase that document again, or this run",
                run,
            )
        return None
