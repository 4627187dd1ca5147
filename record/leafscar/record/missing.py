"""How far some passages got in a run, according to the run's own events."""

from collections.abc import Callable, Iterator, Sequence

from leafscar.harness import tools
from leafscar.harness.answers import chosen
from leafscar.harness.state import Call, Run
from leafscar.v1 import audit_pb2 as api
from leafscar.v1 import run_facts_pb2 as facts

Why = api.ExplainMissingResponse
Wanted = Callable[[str], bool]
"""Says whether a chunk id is one of those asked about."""

_SHOWN_BY = {facts.TOOL_SEARCH_CORPUS: tools.SEARCH_HITS, facts.TOOL_GREP_CORPUS: tools.GREP_HITS}


def furthest(run: Run, rollouts: Sequence[Run], wanted: Wanted) -> Why | None:
    """The outcome of the passage that got furthest. None if the run retrieved none of them."""
    fates = list(_fates(run, wanted))
    for fate in (fate for rollout in rollouts for fate in _fates(rollout, wanted)):
        if fate.reason == api.MISSING_RETURNED and not _has_completed(run):
            fate.reason, fate.explanation = (
                api.MISSING_NOT_CITED,
                "A rollout returned it, and the run has given no results.",
            )
        elif fate.reason == api.MISSING_RETURNED:
            fate.reason, fate.explanation = (
                api.MISSING_CUT_BY_TOP_K,
                "A rollout returned it, and it ranked below the cut when they were fused.",
            )
        fates.append(fate)
    return max(fates, key=lambda fate: fate.reason, default=None)


def unmet(runs: Sequence[Run]) -> Why:
    """The explanation for passages that were in scope, but were never a candidate of any call."""
    results = [
        call.result
        for run in runs
        for call in run.calls()
        if call.result and call.tool != facts.TOOL_PRUNE_CHUNKS
    ]
    done = [result for result in results if result.outcome == facts.OUTCOME_OK]
    rejected = sum(result.outcome == facts.OUTCOME_REJECTED for result in results)
    if rejected and not done:
        return Why(
            reason=api.MISSING_OVER_BUDGET,
            explanation="The context was too full for any search to be answered.",
        )
    if not done:
        return Why(reason=api.MISSING_NOT_SEARCHED, explanation="No search of the run has been answered.")
    most = max((len(result.candidates) for result in done), default=0)
    explanation = (
        f"None of the run's {len(done)} searches had it as a candidate. Each had up to {most} candidates."
    )
    if elsewhere := sum(bool(result.focus) for result in done):
        explanation += f" {elsewhere} of them looked first in documents that the query named."
    if rejected:
        explanation += f" {rejected} more found the context too full."
    return Why(reason=api.MISSING_RANKED_TOO_LOW, explanation=explanation)


def _has_completed(run: Run) -> bool:
    return bool(run.end and run.end.HasField("run_completed"))


def _fates(run: Run, wanted: Wanted) -> Iterator[Why]:
    """The outcome of each wanted passage. Among those that got equally far, the best comes first."""
    for rank, chunk in enumerate(run.results, 1):
        if wanted(chunk.id):
            yield Why(reason=api.MISSING_RETURNED, chunk_id=chunk.id, explanation=f"It is result {rank}.")
    completed = _has_completed(run) and bool(run.turns)
    ranking = chosen(run) if completed and not run.erased else []
    for chunk_id in filter(wanted, run.seen):
        reason, explanation = _once_shown(run, chunk_id, ranking, completed=completed)
        yield Why(reason=reason, chunk_id=chunk_id, explanation=explanation)
    for chunk in run.seen.values():
        for copy in filter(wanted, chunk.copies):
            explanation = (
                f"It is a copy, a draft or a quotation of chunk {chunk.id}, which was shown in its place."
            )
            yield Why(reason=api.MISSING_RANKED_TOO_LOW, chunk_id=copy, explanation=explanation)
    proposals = [
        (rank, turn.number, call, chunk_id)
        for turn in run.turns
        for call in turn.calls
        for rank, chunk_id in enumerate(call.result.candidates if call.result else (), 1)
        if wanted(chunk_id) and chunk_id not in run.seen
    ]
    for rank, turn, call, chunk_id in sorted(proposals, key=lambda proposal: proposal[:2]):
        reason, explanation = _unshown(call, rank, turn)
        yield Why(reason=reason, chunk_id=chunk_id, explanation=explanation)


def _once_shown(
    run: Run, chunk_id: str, ranking: Sequence[str], *, completed: bool
) -> tuple[api.Missing.ValueType, str]:
    top_k = run.started.top_k
    if top_k and chunk_id in ranking:
        return (
            api.MISSING_CUT_BY_TOP_K,
            f"The policy ranked it {ranking.index(chunk_id) + 1}, and the caller asked for {top_k}.",
        )
    if turn := run.pruned.get(chunk_id):
        return api.MISSING_PRUNED, f"It was shown, and the policy pruned it in turn {turn}."
    if not completed:
        return api.MISSING_NOT_CITED, "It was shown, and the run has given no results."
    unknown = " An erasure hides whether `top_k` cut it." if top_k and run.erased else ""
    return api.MISSING_NOT_CITED, f"It was shown, and the policy left it out of the results.{unknown}"


def _unshown(call: Call, rank: int, turn: int) -> tuple[api.Missing.ValueType, str]:
    place = f"It was candidate {rank} of a call in turn {turn}"
    if rank <= _SHOWN_BY.get(call.tool, rank):
        return api.MISSING_OVER_BUDGET, f"{place}, which had room to show only {len(call.shown)}."
    return api.MISSING_RANKED_TOO_LOW, f"{place}, which showed the first {len(call.shown)}."
