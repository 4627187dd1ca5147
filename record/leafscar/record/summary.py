"""A run as the API shows it."""

from collections.abc import Mapping

from leafscar.harness.answers import usage_of
from leafscar.harness.state import Run, snapshots_of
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
    """What a run's events say. Its corpora, caller and user are named by resource name."""
    summary = search_pb2.Run(
        name=run.name,
        state=_STATES[run.end.WhichOneof("fact") if run.end else None],
        policy=run.started.policy,
        model=run.started.model,
        corpus=run.started.corpus,
        corpora=snapshots_of(run.started),
        follows=next(iter(run.started.conversation.follows), ""),
        conversation=run.started.conversation.first,
        sought="" if run.started.model or run.started.policy == "external" else run.recalled.content.sought,
        query=run.query,
        caller=run.start.actor,
        create_time=run.start.time,
        usage=usage_of(run),
        turns=len(run.turns),
        chunks_seen=len(run.seen),
        chunks_pruned=len(run.pruned),
        parent=run.started.fork.run or run.started.rollout_of or run.started.trial.repeats,
        backtest=run.started.trial.backtest,
        indexed=run.started.indexed,
        reranker=run.started.reranker,
        wording=run.started.wording,
        release=run.started.code_version,
        forked=bool(run.started.fork.run),
        rollouts=run.started.rollouts,
        erased=run.erased,
        withheld=run.withheld,
        deleted_left_out=run.started.deleted_left_out,
        documents_examined=run.started.documents_examined,
        user=run.start.user,
        labels=run.started.content.labels,
        purpose=run.started.content.purpose,
        as_of=run.started.as_of if run.started.HasField("as_of") else None,
    )
    for call in run.calls():  # A reindex may have switched a corpus during the run.
        if call.result and call.result.indexed:
            summary.ClearField("indexed")
            summary.indexed.extend(call.result.indexed)
    if run.end:
        completed, failed = run.end.run_completed, run.end.run_failed
        summary.end_time.CopyFrom(run.end.time)
        justifications = completed.content.justifications or [""] * len(completed.results)
        summary.results.extend(map(result_of, completed.results, justifications))
        for result in summary.results:
            result.corpus = result.corpus or run.started.corpus
        summary.cut_short, summary.weak = completed.cut_short, completed.weak
        summary.gaps.extend(completed.content.gaps)
        summary.degradations.extend(completed.degradations)
        summary.suspects.extend(completed.suspects)
        summary.usage.MergeFrom(completed.usage)
        summary.failure, summary.failure_message = failed.failure, failed.content.message
    return summary


def name_corpora(summary: search_pb2.Run, names: Mapping[str, str]) -> None:
    """Replaces the corpora's resource names."""
    summary.corpora[:] = [names.get(each, each) for each in summary.corpora]
    summary.corpus = names.get(summary.corpus, summary.corpus)
    for result in summary.results:
        result.corpus = names.get(result.corpus, result.corpus)


def result_of(ranked: Ranked, justification: str = "") -> search_pb2.Result:
    passage = ranked.chunk.passage
    return search_pb2.Result(
        chunk_id=ranked.chunk.id,
        corpus=ranked.chunk.corpus,
        document_id=passage.document or ranked.chunk.document_id,
        title=passage.title,
        text=passage.text,
        start=passage.start,
        end=passage.end,
        page=passage.page,
        ocr=passage.ocr,
        section=passage.section,
        parents=passage.parents,
        table_header=passage.table_header,
        score=ranked.chunk.score if ranked.chunk.HasField("score") else None,
        justification=justification,
        pruned=ranked.pruned,
        rescued=ranked.rescued,
        erased=not (ranked.chunk.withheld or ranked.chunk.HasField("passage")),
        withheld=ranked.chunk.withheld,
        source=ranked.chunk.source if ranked.chunk.HasField("source") else None,
    )
