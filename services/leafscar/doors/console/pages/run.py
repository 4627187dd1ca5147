"""One run's pages."""

import asyncio
from contextlib import suppress

from starlette.responses import Response

from leafscar.doors.console.downloads import download
from leafscar.doors.console.forms import whole_number
from leafscar.doors.console.pages.search import watching
from leafscar.doors.console.site import PAGE, go_to
from leafscar.doors.console.stories import Story, story_of
from leafscar.doors.console.visit import Visit, closing
from leafscar.errors import InvalidArgument, NotFound, RunCancelled, RunFailed
from leafscar.harness.state import version_of
from leafscar.record.format import short_id
from leafscar.v1 import audit_pb2 as audit
from leafscar.v1.corpus_pb2 import DocumentVersion, FindDocumentsRequest
from leafscar.v1.search_pb2 import ForkRunRequest, ListForksRequest, Result, Run

_SECONDS_UNWATCHED = 5
_SUGGESTIONS = 10


async def story(visit: Visit) -> Response:
    if not (fields := await story_of(visit, visit.run)):
        return go_to(watching(visit.run))
    forks = await visit.search.ListForks(
        ListForksRequest(run=visit.run, page_size=PAGE, page_token=visit.form.text("page"))
    )
    return await visit.show("run.html", **fields, forks=forks, request_id=short_id())


async def context(visit: Visit) -> Response:
    request = audit.GetContextRequest(
        run=visit.run, turn=whole_number(visit.request.path_params["turn"], "turn")
    )
    summary = await _described(visit)
    return await visit.show("context.html", summary=summary, replayed=await visit.audit.GetContext(request))


async def why(visit: Visit) -> Response:
    summary, name = await _described(visit), visit.form.text("document")
    found, suggestions = None, list[DocumentVersion]()
    if name:
        with visit.form:
            try:
                request = audit.ExplainMissingRequest(
                    run=visit.run,
                    document_id=name,
                    text=visit.form.text("text"),
                    in_corpus=visit.form.text("in_corpus"),
                )
                found = await visit.audit.ExplainMissing(request)
            except NotFound:
                for corpus in summary.corpora:
                    alike = await visit.documents.FindDocuments(
                        FindDocumentsRequest(corpus=corpus, name=name, page_size=_SUGGESTIONS)
                    )
                    suggestions += [*alike.documents, *alike.suggestions]
                raise NotFound(
                    "No one document has exactly that title or file name.", field="document"
                ) from None
    return await visit.show("why.html", summary=summary, found=found, suggestions=suggestions)


async def undo(visit: Visit) -> Response:
    """A fork that ends soon is compared at once, and a slower one is watched."""
    chunk_id, fork = visit.form.text("chunk"), ""
    request = ForkRunRequest(
        run=visit.run, restore=[chunk_id], request_id=f"{visit.form.text('request')} {chunk_id}"
    )
    with visit.form:
        async with closing(visit.search.ForkRun(request)) as updates:
            fork = (await anext(updates)).event.stream
            with suppress(TimeoutError, RunFailed, RunCancelled):
                async with asyncio.timeout(_SECONDS_UNWATCHED):
                    async for _ in updates:
                        pass
                return go_to(f"/{fork}/compare")
        return go_to(watching(fork))
    return await story(visit)


async def compare(visit: Visit) -> Response:
    if not (after := await story_of(visit, visit.run)):
        return go_to(watching(visit.run))
    if not after["summary"].forked:
        raise InvalidArgument(
            "This search did not undo a prune of another, so there is nothing to compare it with."
        )
    if not (before := await story_of(visit, after["summary"].parent)):
        return go_to(watching(after["summary"].parent))
    causes = await _not_its_doing(visit, before, after)
    return await visit.show("compare.html", **after, before=before, not_its_doing=causes)


async def bundle(visit: Visit) -> Response:
    request = audit.ExportRunRequest(run=visit.run, everything_read=visit.form.text("contents") == "all")
    return await download(
        visit.audit.ExportRun(request), f"{visit.request.path_params['run']}.leafscar.jsonl"
    )


async def _described(visit: Visit) -> Run:
    return (await visit.audit.DescribeRun(audit.DescribeRunRequest(run=visit.run))).run


async def _not_its_doing(visit: Visit, before: Story, after: Story) -> dict[str, str]:
    """The fork's results that the original could not have found, each with the cause. Only an auditor can ask."""
    causes = {}
    for result in after["summary"].results if before["verified"] else ():
        if result.document_id and result.chunk_id not in before["chunks"]:
            with suppress(NotFound):
                causes[result.chunk_id] = await _out_of_reach(visit, before["summary"].name, result)
    return causes


async def _out_of_reach(visit: Visit, original: str, result: Result) -> str:
    found = await visit.audit.ExplainMissing(
        audit.ExplainMissingRequest(run=original, document_id=result.document_id, in_corpus=result.corpus)
    )
    if found.reason == audit.MISSING_NOT_PERMITTED:
        return "closed to the original's searcher"
    return "added or changed since" if found.version != version_of(result.chunk_id) else ""
