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
        self.met_newer = False

    async def findings(self, runs: Sequence[list[Event]]) -> AsyncIterator[Finding]:
        """Each run is all its events, which are sound and understood."""
        shown = [{chunk.id for event in events for chunk in chunks_of(event)} for events in runs]
        if len(self._passages) > _KEPT_PASSAGES:
            self._passages.clear()
        found = await passages(self._connection, set().union(*shown).difference(self._passages))
        self._passages.update({id_: _Kept(*text) for id_, text in found.items()})
        extents = dict[str, str](
            await rows(self._connection, _ERASED_RUNS, ([events[0].stream for events in runs],))
        )
        for events, chunk_ids in zip(runs, shown, strict=True):
            missing = chunk_ids.difference(self._passages)
            check = partial(self._of_run, events, missing, extents.get(events[0].stream))
            if finding := await once_keys_arrive(check):
                yield finding

    async def _of_run(self, events: list[Event], missing: set[str], extent: str | None) -> Finding | None:
        try:
            missed = await self._texts(events, missing, extent)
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

    async def _texts(self, events: list[Event], missing: set[str], extent: str | None) -> Finding | None:
        """Warns of a run that an erasure by release 0.1.0 passed over."""
        run, asked = events[0].stream, (int_array(map(version_of, missing)),)
        versions = (
            [each for (each,) in await rows(self._connection, _ERASED_VERSIONS, asked)] if missing else []
        )
        erasure = ErasureApplied(
            versions=versions,
            erased_runs=[run] * (extent == "whole"),
            redacted_runs=[run] * (extent == "redacted"),
        )
        for event in events:
            if (
                extent
                and event.commitment
                and not event.erased
                and (extent == "whole" or not is_opening(event))
            ):
                raise Broken(run, event.seq, "its content was erased, and is back")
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
