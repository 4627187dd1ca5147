"""A run as the API shows it."""

from leafscar.harness.answers import usage_of
from leafscar.harness.state import Run, version_of
from leafscar.ledger.database import int_array
from leafscar.ledger.store import ROW, Ledger, Row
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import search_pb2
from leafscar.v1.run_facts_pb2 import Ranked

_STATES = {
    None: common.RUN_STATE_RUNNING,
    "run_completed": common.RUN_STATE_COMPLETED,
    "run_failed": common.RUN_STATE_FAILED,
    "run_cancelled": common.RUN_STATE_CANCELLED,
}


def summarise(run: Run) -> search_pb2.Run:
    """What a run's events say. Its corpus and caller are named by resource name."""
    summary = search_pb2.Run(
        name=run.name,
        state=_STATES[run.end.WhichOneof("fact") if run.end else None],
        policy=run.started.policy,
        model=run.started.model,
        corpus=run.started.corpus,
        query=run.query,
        caller=run.start.actor,
        create_time=run.start.time,
        usage=usage_of(run),
        turns=len(run.turns),
        chunks_seen=len(run.seen),
        chunks_pruned=len(run.pruned),
        parent=run.started.fork.run or run.started.rollout_of,
        rollouts=run.started.rollouts,
        erased=run.erased,
    )
    if run.end:
        completed, failed = run.end.run_completed, run.end.run_failed
        summary.end_time.CopyFrom(run.end.time)
        justifications = completed.content.justifications or [""] * len(completed.results)
        summary.results.extend(map(_result, completed.results, justifications))
        summary.cut_short = completed.cut_short
        summary.degradations.extend(completed.degradations)
        summary.suspects.extend(completed.suspects)
        summary.usage.MergeFrom(completed.usage)
        summary.failure, summary.failure_message = failed.failure, failed.content.message
    return summary


async def describe(ledger: Ledger, run: Run) -> search_pb2.Run:
    """The summary, with the names of its corpus and caller, and its results' metadata."""
    summary = summarise(run)
    query = f"""
        SELECT (SELECT name FROM corpora WHERE id = %s), (SELECT name FROM callers WHERE actor = %s), added.*
        FROM (SELECT) AS at_least_one_row LEFT JOIN (
            SELECT e.* FROM versions v, LATERAL (SELECT {ROW} FROM events JOIN contents USING (stream, seq)
                                                 WHERE (stream, seq) = (v.corpus, v.valid_from) LIMIT 1) e
            WHERE version = ANY ((SELECT %s::int[])::int[]) AND facets <> '{{}}') AS added ON true"""
    wanted = [version_of(result.chunk_id) for result in summary.results]
    found = await ledger.database.rows(query, (summary.corpus, summary.caller, int_array(wanted)))
    corpus, caller, *_ = found[0]
    summary.corpus, summary.caller = corpus or summary.corpus, caller or summary.caller
    documents = (Row(*row).open(ledger.keys).document_added for _, _, *row in found if row[0])
    metadata = {added.version: added.content.metadata for added in documents}
    for result, version in zip(summary.results, wanted, strict=True):
        if version in metadata:
            result.metadata.CopyFrom(metadata[version])
    return summary


def _result(ranked: Ranked, justification: str) -> search_pb2.Result:
    passage = ranked.chunk.passage
    return search_pb2.Result(
        chunk_id=ranked.chunk.id,
        document_id=passage.document,
        title=passage.title,
        text=passage.text,
        start=passage.start,
        end=passage.end,
        page=passage.page,
        section=passage.section,
        justification=justification,
        pruned=ranked.pruned,
        rescued=ranked.rescued,
        erased=not ranked.chunk.HasField("passage"),
    )
