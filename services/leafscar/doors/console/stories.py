"""Reads a run for its pages: an auditor's from the verified bundle, and the owner's from the run's events."""

from contextlib import suppress
from typing import Any

from leafscar.doors.console.visit import Visit, closing
from leafscar.errors import NotFound, PermissionDenied, RunCancelled, RunFailed
from leafscar.operations.turns import in_thread
from leafscar.record.bundle import verify_bundle
from leafscar.record.format import inherited
from leafscar.report import page
from leafscar.v1 import audit_pb2 as audit
from leafscar.v1.common_pb2 import RUN_STATE_RUNNING
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import GetRunRequest, Run, WatchRunRequest

Story = dict[str, Any]
"""The context of the report's `story.html`."""

_NOT_YOURS = (
    "This is not one of your own searches. To read anyone else's, you need the audit role on its collection."
)


async def story_of(visit: Visit, name: str) -> Story | None:
    """None for a run that is under way, unless the user is an auditor. Its owner watches it instead."""
    if visit.may("audit"):
        with suppress(PermissionDenied):  # An auditor of another corpus may still own this run.
            parts = visit.audit.ExportRun(audit.ExportRunRequest(run=name, everything_read=True))
            data = b"".join([part.data async for part in parts])
            keys = (await visit.audit.GetVerifierKeys(audit.GetVerifierKeysRequest())).verifier_keys
            return await in_thread(lambda: page.verified_story(verify_bundle(data.split(b"\n"), keys)))
    if (summary := await own_run(visit, name)).state == RUN_STATE_RUNNING:
        return None
    return await in_thread(page.story, await _own_history(visit, name), summary)


async def own_run(visit: Visit, name: str) -> Run:
    """The service does not tell a caller whether someone else's run exists."""
    try:
        if visit.may("search"):
            return (await visit.search.GetRun(GetRunRequest(run=name))).run
    except NotFound:
        pass
    raise PermissionDenied(_NOT_YOURS)


async def _own_history(visit: Visit, name: str) -> list[Event]:
    events = []
    with suppress(RunFailed, RunCancelled):  # The page says so.
        async with closing(visit.search.WatchRun(WatchRunRequest(run=name))) as updates:
            async for update in updates:
                events += [update.event] if update.HasField("event") else []
    parent = events[0].run_started.fork.run
    return inherited(events[0], await _own_history(visit, parent)) + events if parent else events
