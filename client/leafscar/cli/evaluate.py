"""The `eval` command."""

import json
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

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
from leafscar.cli.selectors import OnBehalfOf, UserGroups, acting
from leafscar.errors import InvalidArgument, NotFound, PermissionDenied, RunFailed
from leafscar.evaluation.beir import Query, has_labels, load_queries
from leafscar.evaluation.measures import Attempt, Measure, summarize, trec_lines
from leafscar.evaluation.questions import Question, load_questions, locate
from leafscar.evaluation.spans import summarize_spans, text_of
from leafscar.v1.access_pb2 import WhoAmIRequest
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_INGEST
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run

if TYPE_CHECKING:
    from leafscar.client import Client


LabelledSet = Annotated[
    Path,
    typer.Argument(
        metavar="FOLDER",
        help="Holds queries.jsonl and qrels.tsv, or questions.jsonl. Or give questions.jsonl itself.",
    ),
]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N queries.")]


class Played(NamedTuple):
    attempt: Attempt
    run: Run | None = None
    """None if the run failed."""
    seconds: float = 0


def evaluate(
    ctx: typer.Context,
    corpus: CorpusName,
    folder: LabelledSet,
    policy: Annotated[str, typer.Option(help="By default, the service's.", show_default=False)] = "",
    run_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the rankings as a TREC run.")
    ] = None,
    limit: Limit = None,
    rollouts: Annotated[
        int, typer.Option(min=1, max=8, metavar="N", help="Seeds to fuse for each query.")
    ] = 1,
    rescue: Annotated[
        bool, typer.Option("--rescue", help="Also list chunks whose prune looks wrong.")
    ] = False,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a policy on labelled queries: a BEIR folder, or questions with spans of evidence.

    A corpus that does not exist is created from the folder's corpus.jsonl. Each query is a recorded run. A query that
    fails scores zero, and the exit status is 1.
    """
    file, questions, queries = labelled(folder, limit)
    if run_file:
        write(run_file, ())  # Better to fail now than after the last query.
    with connect(ctx) as client:
        ensure_corpus(client, corpus, file.with_name("corpus.jsonl"))
    with acting(ctx, on_behalf_of, user_groups) as client:
        evidence = locate(questions, partial(_stored_text, client, corpus))
        played = play(client, corpus, queries, policy=policy, rollouts=rollouts, rescue=rescue)
    attempts, seconds = [each.attempt for each in played], [each.seconds for each in played if each.run]
    runs = {each.attempt.query.id: each.run for each in played if each.run}
    policy = runs[queries[0].id].policy
    if run_file:
        write(run_file, trec_lines(attempts, policy))
    scored = [(spans, runs.get(id_, Run())) for id_, spans in evidence.items()]
    summary = summarize_spans(scored) if scored else summarize(attempts)
    _show(policy, summary, len(attempts), seconds, as_json)
    if len(seconds) < len(attempts):
        raise typer.Exit(1)


def labelled(folder: Path, limit: int | None) -> tuple[Path, list[Question], list[Query]]:
    """A path in the folder that holds corpus.jsonl, the questions if the set has spans, and the queries."""
    file = folder if folder.is_file() else folder / "questions.jsonl"
    questions = load_questions(file)[:limit] if file.is_file() and not has_labels(folder) else []
    return file, questions, [question.query for question in questions] or load_queries(folder)[:limit]


def play(
    client: "Client", corpus: str, queries: Sequence[Query], at_once: int = 1, **options: Any
) -> list[Played]:
    """Runs each query. A failure of the first is raised: the set-up is at fault, so the rest would fail too."""
    from rich.progress import track

    _check_readable(client, corpus, queries)

    def one(query: Query) -> Played:
        start, events = time.perf_counter(), list[Event]()
        try:
            run = client.search(corpus, query.text, on_event=events.append, **options)
        except RunFailed as error:
            if query is queries[0]:
                raise
            warn(f"{query.id}: {error}")
            return Played(Attempt(query, returned=()))
        seconds = time.perf_counter() - start
        for rollout in run.rollouts:
            client.watch(rollout, on_event=events.append)
        return Played(Attempt.of(query, events, run), run, seconds)

    first, pool = one(queries[0]), ThreadPoolExecutor(at_once)
    try:
        rest = pool.map(one, queries[1:])
        shown = track(
            rest,
            "Searching",
            len(queries) - 1,
            console=errors,
            transient=True,
            disable=not errors.is_terminal,
        )
        return [first, *shown]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def ensure_corpus(client: "Client", corpus: str, documents: Path, chunk_tokens: int = 0) -> None:
    from leafscar.readers import read_paths

    try:
        client.get_corpus(corpus)
    except NotFound:
        if not documents.is_file():
            raise
        errors.print(
            one_line(f"Ingesting {documents}. If this is interrupted, finish it with `leafscar ingest`.")
        )
        with progress_bars([documents], files := read_paths([documents])) as advance:
            for refusal in client.ingest(
                corpus, files, on_progress=advance, chunk_tokens=chunk_tokens
            ).refused:
                warn(str(refusal))


def _stored_text(client: "Client", corpus: str, document: str) -> str:
    try:
        return text_of(client.get_document(corpus, document).chunks)
    except NotFound:
        raise InvalidArgument(
            f"{corpus} has no document {document!r}, or you may not read it. See `leafscar document list`."
        ) from None


def _check_readable(client: "Client", corpus: str, queries: Sequence[Query]) -> None:
    """No search returns a document that the caller may not read, so its label would only lower the score."""
    caller = client.access.WhoAmI(WhoAmIRequest())
    roles = {role for each in caller.standings if each.corpus in ("*", corpus) for role in each.roles}
    listed = {document.id: document for document in client.documents(corpus)}
    wanted = {id_ for query in queries for id_ in query.gains}
    missing = sorted(wanted - listed.keys())
    # Nothing is withheld from an admin, but an admin's searches are still limited to their groups.
    names = {*caller.groups, f"user:{caller.user or caller.principal.removeprefix('oidc:')}"}
    closed = sorted(
        id_
        for id_, each in listed.items()
        if id_ in wanted and (each.withheld or (each.readers and names.isdisjoint(each.readers)))
    )
    remedy = (
        "Use a key that is in their readers: `leafscar api-key create NAME --group GROUP`, or act for a user."
    )
    if closed:
        raise PermissionDenied(
            f"Your searches may not read {counted(len(closed), 'labelled document')}, such as {closed[0]!r}. {remedy}"
        )
    if missing:
        lacking = f"{corpus} lacks {counted(len(missing), 'labelled document')}, such as {missing[0]!r}"
        if roles.isdisjoint((ROLE_INGEST, ROLE_ADMIN)):  # Only these are shown that a closed one is there.
            raise PermissionDenied(f"{lacking}, or you may not read them. {remedy}")
        if len(missing) == len(wanted):
            raise InvalidArgument(f"{lacking}, and has none of them. See `leafscar document list`.")
        warn(f"{lacking}. They count as missed.")  # Published sets have a few such labels.


def write(path: Path, lines: Iterable[str]) -> None:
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
