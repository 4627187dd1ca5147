"""One run's pages. An auditor's page is built from the verified bundle, and the owner's from the run's events."""

import asyncio
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from starlette.responses import Response

from leafscar.doors.console.downloads import download
from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit, closing
from leafscar.errors import InvalidArgument, PermissionDenied, RunCancelled, RunFailed
from leafscar.record.bundle import verify_bundle
from leafscar.record.format import inherited, short_id
from leafscar.report import page
from leafscar.v1 import audit_pb2 as audit
from leafscar.v1.common_pb2 import RUN_STATE_RUNNING
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import ForkRunRequest, GetRunRequest, Run, WatchRunRequest


async def story(visit: Visit) -> Response:
    if not visit.may("audit", "search"):
        raise PermissionDenied("A run's page needs the audit role, or the search role for a run of your own.")
    if not (fields := await _as_auditor(visit)):
        summary = (await visit.search.GetRun(GetRunRequest(run=visit.run))).run
        if summary.state == RUN_STATE_RUNNING:
            return go_to(f"/search/{visit.request.path_params['run']}")
        fields = await asyncio.to_thread(page.story, await _own_history(visit, visit.run), summary)
    return await visit.show("run.html", **fields, own_key=False, request_id=short_id())


async def context(visit: Visit) -> Response:
    request = audit.GetContextRequest(run=visit.run, turn=visit.number("turn"))
    run = await _described(visit, visit.run)
    return await visit.show("context.html", summary=run, replayed=await visit.audit.GetContext(request))


async def why(visit: Visit) -> Response:
    request = audit.ExplainMissingRequest(
        run=visit.run, document_id=visit.text("document"), text=visit.text("text")
    )
    found = await visit.audit.ExplainMissing(request) if request.document_id else None
    return await visit.show("why.html", summary=await _described(visit, visit.run), found=found)


async def undo(visit: Visit) -> Response:
    """Waits for the fork to end, so that there are two answers to show."""
    request = ForkRunRequest(run=visit.run, restore=[visit.text("chunk")])
    request.request_id = f"{visit.text('request')} {visit.text('chunk')}"
    try:
        *_, last = [update async for update in visit.search.ForkRun(request)]
    except (RunFailed, RunCancelled) as error:
        return go_to(f"/{error.run}")
    return go_to(f"/{last.run.name}/compare")


async def compare(visit: Visit) -> Response:
    after = await _described(visit, visit.run)
    if not after.parent:
        raise InvalidArgument("This run was not made from another, so there is nothing to compare it with.")
    return await visit.show("compare.html", summary=after, before=await _described(visit, after.parent))


async def bundle(visit: Visit) -> Response:
    request = audit.ExportRunRequest(run=visit.run, everything_read=visit.text("contents") == "all")
    parts = visit.audit.ExportRun(request)
    return await download(parts, f"{visit.request.path_params['run']}.leafscar.jsonl")


async def _as_auditor(visit: Visit) -> dict[str, Any] | None:
    if visit.may("audit"):
        with _or_as_its_owner(visit):
            request = audit.ExportRunRequest(run=visit.run, everything_read=True)
            data = b"".join([part.data async for part in visit.audit.ExportRun(request)])
            keys = (await visit.audit.GetVerifierKeys(audit.GetVerifierKeysRequest())).verifier_keys
            return await asyncio.to_thread(
                lambda: page.verified_story(verify_bundle(data.split(b"\n"), keys))
            )
    return None


async def _described(visit: Visit, name: str) -> Run:
    if visit.may("audit"):
        with _or_as_its_owner(visit):
            return (await visit.audit.DescribeRun(audit.DescribeRunRequest(run=name))).run
    return (await visit.search.GetRun(GetRunRequest(run=name))).run


def _or_as_its_owner(visit: Visit) -> AbstractContextManager[None, bool | None]:
    """An auditor of another corpus may still own this run, so a refusal falls back to the owner's RPC."""
    return suppress(PermissionDenied) if visit.may("search") else nullcontext()


async def _own_history(visit: Visit, name: str) -> list[Event]:
    events = []
    with suppress(RunFailed, RunCancelled):  # The page says so.
        async with closing(visit.search.WatchRun(WatchRunRequest(run=name))) as updates:
            async for update in updates:
                events += [update.event] if update.HasField("event") else []
    parent = events[0].run_started.fork.run
    return inherited(events[0], await _own_history(visit, parent)) + events if parent else events
