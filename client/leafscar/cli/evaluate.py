"""`eval`."""

import json
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    CorpusName,
    JsonFlag,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_table,
    warn,
)
from leafscar.cli.ingest import progress_bars
from leafscar.errors import InvalidArgument, NotFound, RunFailed
from leafscar.evaluation.beir import Query, has_labels, load_queries
from leafscar.evaluation.measures import Attempt, Measure, summarize, trec_lines
from leafscar.evaluation.questions import load_questions, locate
from leafscar.evaluation.spans import summarize_spans, text_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run

if TYPE_CHECKING:
    from leafscar.client import Client


def evaluate(
    ctx: typer.Context,
    corpus: CorpusName,
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="Holds queries.jsonl and qrels.tsv, or questions.jsonl. That file itself will do.",
        ),
    ],
    policy: Annotated[str, typer.Option(help="The service has a default.", show_default=False)] = "",
    run_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the rankings as a TREC run.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N queries.")] = None,
    rollouts: Annotated[
        int, typer.Option(min=1, max=8, metavar="N", help="Seeds to fuse for each query.")
    ] = 1,
    rescue: Annotated[
        bool, typer.Option("--rescue", help="Also list chunks whose prune looks wrong.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a policy on labelled queries: a BEIR folder, or questions with spans of evidence.

    A corpus that does not exist is made from the folder's corpus.jsonl. Each query is a run on record. One that
    fails scores nothing, and the exit status is 1.
    """
    from rich.progress import track

    file = folder if folder.is_file() else folder / "questions.jsonl"
    questions = load_questions(file)[:limit] if file.is_file() and not has_labels(folder) else []
    queries = [question.query for question in questions] or load_queries(folder)[:limit]
    if run_file:
        _write(run_file, ())  # Better to fail now than after the last query.
    attempts: list[Attempt] = []
    seconds: list[float] = []
    runs: dict[str, Run] = {}
    with connect(ctx) as client:
        _ensure_corpus(client, corpus, file.with_name("corpus.jsonl"))
        evidence = locate(questions, partial(_stored_text, client, corpus))
        for query in track(
            queries, "Searching", console=errors, transient=True, disable=not errors.is_terminal
        ):
            start, events = time.perf_counter(), list[Event]()
            try:
                runs[query.id] = run = client.search(
                    corpus,
                    query.text,
                    policy=policy,
                    rollouts=rollouts,
                    rescue=rescue,
                    on_event=events.append,
                )
            except RunFailed as error:
                attempts.append(_failed(query, error, first=not seconds))
                continue
            seconds.append(time.perf_counter() - start)
            for rollout in run.rollouts:
                client.watch(rollout, on_event=events.append)
            attempts.append(Attempt.of(query, events, run))
    if run_file:
        _write(run_file, trec_lines(attempts, run.policy))
    scored = [(spans, runs.get(id_, Run())) for id_, spans in evidence.items()]
    summary = summarize_spans(scored) if scored else summarize(attempts)
    _show(run.policy, summary, len(attempts), seconds, as_json)
    if len(seconds) < len(attempts):
        raise typer.Exit(1)


def _ensure_corpus(client: "Client", corpus: str, documents: Path) -> None:
    from leafscar.readers import read_paths

    try:
        client.get_corpus(corpus)
    except NotFound:
        if not documents.is_file():
            raise
        errors.print(
            one_line(f"Ingesting {documents}. If this is interrupted, finish it with `leafscar ingest`.")
        )
        with progress_bars([documents], read_paths([documents])) as (items, advance):
            for refusal in client.ingest(corpus, items, on_progress=advance).refused:
                warn(str(refusal))


def _stored_text(client: "Client", corpus: str, document: str) -> str:
    try:
        return text_of(client.get_document(corpus, document).chunks)
    except NotFound:
        raise InvalidArgument(
            f"{corpus} has no document {document!r}. See `leafscar document list`."
        ) from None


def _failed(query: Query, error: RunFailed, *, first: bool) -> Attempt:
    """If the very first fails, the set-up is at fault, and the rest would only fail too."""
    if first:
        raise error
    warn(f"{query.id}: {error}")
    return Attempt(query, returned=())


def _write(path: Path, lines: Iterable[str]) -> None:
    try:
        path.write_text("".join(lines), encoding="utf-8")
    except OSError as error:
        raise InvalidArgument(f"{path} cannot be written: {error.strerror}.") from None


def _show(
    policy: str, summary: Mapping[str, Measure], queries: int, seconds: Sequence[float], as_json: bool
) -> None:
    failed, median = queries - len(seconds), statistics.median(seconds)
    if as_json:
        about = {"policy": policy, "queries": queries, "failed": failed, "medianSeconds": median}
        means = {name: measure.mean for name, measure in summary.items()}
        spreads = {name: measure.standard_error for name, measure in summary.items()}
        print(json.dumps(about | means | {"standardErrors": spreads}))
        return
    failures = f", {failed} failed" if failed else ""
    console.print(f"{policy}: {counted(queries, 'run')}{failures}, median {median * 1000:,.0f} ms")
    rows = (
        (name, f"{100 * m.mean:5.1f}", f"± {100 * m.standard_error:.1f}", f"{m.size:,}")
        for name, m in summary.items()
    )
    print_table(("Measure", "Score", "Std. error", "Sample"), rows, empty="")
