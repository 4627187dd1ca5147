"""`audit`: queries over the record."""

import json
from collections.abc import Callable, Iterator
from typing import Annotated

import typer
from rich.text import Text

from leafscar.cli import answers, archive, backtests, evidence, exports, requests, retention, runs, watcher
from leafscar.cli.common import (
    CorpusName,
    DocumentId,
    JsonFlag,
    RunName,
    connect,
    console,
    errors,
    one_line,
    print_json,
    print_table,
    run_name,
    safe,
    when,
)
from leafscar.cli.gists import fact_name, gist
from leafscar.cli.listing import CsvFlag, print_listing
from leafscar.cli.steps import WITHHELD, Steps, choice, show_run
from leafscar.errors import InvalidArgument
from leafscar.harness.names import phrase
from leafscar.record.streams import SERVICE_STREAMS
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.corpus_pb2 import DocumentVersion
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE
from leafscar.v1.search_pb2 import Run

app = typer.Typer(no_args_is_help=True, help="Query, verify and export the record. Each read is recorded.")
app.command()(runs.runs)


@app.command()
def timeline(ctx: typer.Context, run: RunName, as_json: JsonFlag = False) -> None:
    """Show a run turn by turn, as it looked while it ran."""
    with connect(ctx) as client:
        described = client.audit.DescribeRun(api.DescribeRunRequest(run=run_name(run))).run
    if as_json:
        return print_json(*_events_of(ctx, run_name(run)))
    steps = Steps()
    for event in _events_of(ctx, run_name(run)):
        steps.show(event)
    show_run(described)


@app.command()
def events(
    ctx: typer.Context,
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run, or another stream: access, log, callers/ID...")
    ],
    as_json: JsonFlag = False,
) -> None:
    """List a run's events, each with its hash."""
    found = _events_of(ctx, run if "/" in run or run in SERVICE_STREAMS else run_name(run))
    if as_json:
        return print_json(*found)
    rows = [
        (e.seq, e.time.ToDatetime().isoformat(" ", "milliseconds"), e.hash.hex()[:8], fact_name(e), gist(e))
        for e in found
    ]
    print_table(("seq", "time (UTC)", "hash", "fact", ""), rows, empty="No events.")


@app.command()
def context(
    ctx: typer.Context,
    run: RunName,
    turn: Annotated[int | None, typer.Option(min=1, max=2**31, help="By default, the last turn.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay what the model was sent at one turn."""
    with connect(ctx) as client:
        replayed = client.audit.GetContext(api.GetContextRequest(run=run_name(run), turn=turn or 0))
    if as_json:
        return print_json(replayed)
    print(safe(replayed.prompt_text.replace("<|start|>", "\n<|start|>").lstrip()))
    for label, chunks in (("live", replayed.live), ("pruned", replayed.pruned)):
        ids = ", ".join(chunk.id for chunk in chunks) or "none"
        errors.print(f"Turn {replayed.turn}, {label}: {ids}", style="dim")
    if replayed.prompt_format == PROMPT_FORMAT_STATE:
        errors.print(
            "This policy uses no model. This is its context, laid out as a model would get it.", style="dim"
        )
    if replayed.prompt_cut:
        errors.print("This was sent, but the server dropped part of it: the model saw less.", style="yellow")
    if replayed.redacted:
        errors.print("Redacted: this is exact up to the first [erased].", style="yellow")
    if replayed.withheld:
        errors.print(WITHHELD, style="yellow")


@app.command()
def chunk(
    ctx: typer.Context,
    run: RunName,
    chunk_id: Annotated[str, typer.Argument(metavar="CHUNK", help="The chunk's id, such as 12_0.")],
    as_json: JsonFlag = False,
) -> None:
    """Show the history of one chunk in a run: what found it, its ranks, and why it was pruned."""
    with connect(ctx) as client:
        life = client.audit.TraceChunk(api.TraceChunkRequest(run=run_name(run), chunk_id=chunk_id))
    if as_json:
        return print_json(life)
    console.print(
        one_line(f"{life.chunk.id} {life.chunk.passage.document or life.chunk.document_id}"), style="bold"
    )
    console.print("[withheld]" if life.chunk.withheld else one_line(life.chunk.passage.text, 400))
    if life.withheld:
        errors.print(WITHHELD, style="yellow")
    for moment in life.moments:
        ranks = {"rank": moment.rank, "BM25": moment.lexical_rank, "dense": moment.dense_rank}
        ranked = ", ".join(f"{name} {rank}" for name, rank in ranks.items() if rank)
        console.print(
            Text.assemble(
                (f"\nTurn {moment.turn}: {phrase(api.Moment.Kind, moment.kind)}", "bold"), "  ", ranked
            )
        )
        for line in filter(None, (f"{moment.call.name} {moment.call.arguments}".strip(), moment.reasoning)):
            console.print(f"  {one_line(line, 1000)}", style="dim")
        if moment.names or moment.named:
            whose = "a document so named" if moment.named else "another document"
            console.print(f"  The search {choice(moment.names, moment.rest)}. This chunk is from {whose}.")
        for match in moment.glossary:
            meant = ", ".join(f"“{each}”" for each in match.meanings)
            helped = f"This chunk has {meant}." if meant else "No meaning of it is known to be in this chunk."
            console.print(
                "  "
                + one_line(f"The glossary, version {moment.glossary_version}, has “{match.term}”. {helped}")
            )


@app.command()
def exposure(
    ctx: typer.Context,
    corpus: CorpusName,
    document: DocumentId,
    candidates: Annotated[
        bool, typer.Option("--candidates", help="Also list runs where it was only a candidate.")
    ] = False,
    opened: Annotated[
        bool, typer.Option("--opened", help="Also list those who opened the document itself.")
    ] = False,
    version: Annotated[
        int | None, typer.Option(min=1, max=2**31 - 1, help="Only this version of the document.")
    ] = None,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List the runs that saw, pruned or returned a document."""
    from leafscar.client import pages

    request = api.ListExposuresRequest(
        corpus=corpus,
        document_id=document,
        candidates=candidates,
        opened=opened,
        version=version or 0,
        page_size=1000,
    )
    with connect(ctx) as client:
        found = [one for page in pages(client.audit.ListExposures, request) for one in page.exposures]
    found.reverse()
    columns: dict[str, Callable[[api.Exposure], object]] = {
        "run": lambda e: e.run,
        "started": lambda e: when(e.create_time),
        "caller": lambda e: e.caller,
        "user": lambda e: e.user,
        "version": lambda e: ", ".join(map(str, e.versions)),
        "the document was": lambda e: (
            "opened"
            if e.event
            else ", ".join(k for k in ("shown", "pruned", "returned") if getattr(e, k)) or "candidate"
        ),
    }
    print_listing(found, columns, as_json=as_json, as_csv=as_csv, empty="No run has seen it.")


@app.command()
def versions(
    ctx: typer.Context,
    corpus: CorpusName,
    document: DocumentId,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List a document's versions."""
    from leafscar.client import pages

    request = api.ListVersionsRequest(corpus=corpus, document_id=document)
    with connect(ctx) as client:
        found = [one for page in pages(client.audit.ListVersions, request) for one in page.versions]
    columns: dict[str, Callable[[DocumentVersion], object]] = {
        "version": lambda v: v.version,
        "added": lambda v: when(v.create_time),
        "state": lambda v: (
            "erased"
            if v.erased
            else "deleted"
            if v.HasField("delete_time")
            else "ended"
            if v.valid_to
            else "current"
        ),
        "readers": lambda v: ", ".join(v.own_readers),
        "denied": lambda v: ", ".join(v.own_denied),
        "chunks": lambda v: v.chunks,
        "title": lambda v: v.title,
    }
    print_listing(found, columns, as_json=as_json, as_csv=as_csv, empty="No versions.")


@app.command()
def diff(
    ctx: typer.Context,
    run: RunName,
    other: Annotated[
        str, typer.Argument(metavar="[OTHER]", help="The run to compare with. By default, RUN's parent.")
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Show how the answers of two runs differ."""
    with connect(ctx) as client:

        def describe(name: str) -> Run:
            return client.audit.DescribeRun(api.DescribeRunRequest(run=run_name(name))).run

        first = describe(run)
        if not (other or first.parent):
            raise InvalidArgument(f"{first.name} is not a fork, so name the run to compare it with.")
        before, after = (first, describe(other)) if other else (describe(first.parent), first)
    old, new = ({result.chunk_id: rank for rank, result in enumerate(r.results, 1)} for r in (before, after))
    results = {result.chunk_id: result for result in (*after.results, *before.results)}
    rows = [
        {
            "change": _change(old.get(id_), new.get(id_)),
            "before": old.get(id_),
            "after": new.get(id_),
            "chunkId": id_,
            "documentId": result.document_id,
        }
        for id_, result in results.items()
    ]
    if as_json:
        return print(*map(json.dumps, rows), sep="\n", end="\n" if rows else "")
    console.print(f"before: {before.name}\nafter:  {after.name}\n")
    cells = [[value or "-" for value in row.values()] for row in rows]
    print_table(("change", "before", "after", "chunk", "document"), cells, empty="Neither has results.")


app.command()(answers.conversation)
app.command()(requests.find)
app.command()(requests.stale)
app.command()(requests.why)
app.command()(requests.suspects)
app.command()(backtests.backtests)
app.command()(backtests.changes)
app.command()(backtests.questions)
app.command()(evidence.verify)
app.command()(exports.export)
app.command()(retention.erasures)
app.command()(exports.certificate)
app.command()(evidence.report)
app.command()(evidence.checkpoint)
app.command()(watcher.watch)
app.command()(archive.tail)


def _change(before: int | None, after: int | None) -> str:
    return "added" if not before else "dropped" if not after else "same" if before == after else "moved"


def _events_of(ctx: typer.Context, stream: str) -> Iterator[Event]:
    from leafscar.client import pages

    with connect(ctx) as client:
        if stream.startswith("runs/"):
            for page in pages(client.audit.ListEvents, api.ListEventsRequest(run=stream)):
                yield from page.events
        else:
            for other in pages(client.audit.ListStream, api.ListStreamRequest(stream=stream)):
                yield from other.events
