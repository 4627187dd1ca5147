"""The ranked answer that ends a run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from leafscar.harness.state import Run, index_of
from leafscar.harness.suspects import find_suspects, full_ranking
from leafscar.harness.tools import Search, intent
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts

MAX_RESULTS = 30
RRF_K = 60
WEAK_BELOW = 0.4
"""A run is weak if no result has this score."""
_HOPS_OF_A_SEARCH, _OF_THE_BEST = 3, 0.8
_REPEATED_CHARACTERS = 100_000  # Of one justification, over the chunks of the document that it is for.

T = TypeVar("T")


@dataclass(frozen=True)
class _Entry:
    ranked: facts.Ranked
    justification: str


def reciprocal_rank_fusion(rankings: Iterable[Iterable[str]]) -> list[str]:
    """The ids of all the rankings, best first. Ties keep their order of first appearance."""
    scores: dict[str, float] = defaultdict(float)
    for ranking in rankings:
        for rank, chunk_id in enumerate(ranking, 1):
            scores[chunk_id] += 1 / (RRF_K + rank)
    return sorted(scores, key=scores.__getitem__, reverse=True)


def conclude(run: Run, cut_short: common.CutShort.ValueType) -> facts.RunCompleted:
    cited, dropped = (_best_live(run), []) if cut_short else _cited(run)
    entries = [
        _Entry(facts.Ranked(chunk=run.seen[chunk_id], pruned=chunk_id in run.pruned), justification)
        for chunk_id, justification in cited.items()
    ][: run.started.top_k or None]
    _credit_hops(run, [entry.ranked.chunk for entry in entries])
    suspects = find_suspects(run, [entry.ranked.chunk.id for entry in entries])
    if run.started.rescue:
        rescued = (facts.Ranked(chunk=run.seen[s.chunk], pruned=True, rescued=True) for s in suspects)
        entries = with_rescued(entries, [_Entry(ranked, "") for ranked in rescued], run.started.top_k)
    results = [call.result for call in run.calls() if call.result]
    completed = _completed(entries, next((each.content.gaps for each in results if each.shown), ()))
    wanted_more = not run.seen or (
        (run.started.per_document or len(entries) < run.started.top_k) and not run.started.model
    )
    no_room = wanted_more and any(each.outcome == facts.OUTCOME_REJECTED for each in results)
    completed.cut_short = common.CUT_SHORT_TOKENS if no_room and not cut_short else cut_short
    completed.dropped_ids = len(dropped)
    completed.content.dropped_ids.extend(dropped)
    completed.suspects.extend(suspects)
    degradations = {kind for each in results for kind in each.degradations}
    if any(turn.response and turn.response.prompt_cut for turn in run.turns):
        degradations.add(common.DEGRADATION_PROMPT_CUT)
    completed.degradations.extend(sorted(degradations))
    return completed


def _credit_hops(run: Run, cited: Sequence[common.Chunk]) -> None:
    """A later hop fits the search that named it, and not the question. It scores nearly as the best result does."""
    credit = round(_OF_THE_BEST * max((chunk.score for chunk in cited), default=0), 3)
    by_id = {chunk.id: chunk for chunk in cited}
    for call in islice(run.calls(), 1, None):
        if not (call.result and call.arguments):
            continue
        hits = by_id.keys() & full_ranking(call.result.candidates, call.result.echoes, _HOPS_OF_A_SEARCH)
        if hits and isinstance(asked := intent(call), Search):
            added = _words(asked.query) - _words(run.sought)
            for chunk in map(by_id.__getitem__, hits):
                if added & _words(chunk.passage.title):
                    chunk.score = max(chunk.score, credit)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


def chosen(run: Run) -> list[str]:
    """What a completed run's policy would have returned but for `top_k`, best first."""
    return list(_best_live(run) if not run.turns[-1].answered else _cited(run)[0])


def with_rescued(cited: Sequence[T], rescued: Sequence[T], top_k: int) -> list[T]:
    """Rescued chunks follow the policy's own ranking. With `top_k`, they displace at most half of the results."""
    if not top_k:
        return [*cited, *rescued]
    rescued = rescued[: max(top_k // 2, top_k - len(cited))]
    return [*cited[: top_k - len(rescued)], *rescued]


def fuse(started: facts.RunStarted, rollouts: Sequence[Run]) -> facts.RunCompleted:
    """Fuses the completed rollouts' answers. A chunk keeps the justification of the first rollout to cite it."""
    answers = [run.end.run_completed for run in rollouts if run.end and run.end.HasField("run_completed")]
    entries: dict[str, _Entry] = {}
    for answer in answers:
        for ranked, justification in zip(answer.results, answer.content.justifications, strict=True):
            known = entries.get(ranked.chunk.id)
            if known is None or (known.ranked.rescued and not ranked.rescued):
                entries[ranked.chunk.id] = _Entry(ranked, justification)
    cited = reciprocal_rank_fusion([r.chunk.id for r in a.results if not r.rescued] for a in answers)
    rescued = [entry for entry in entries.values() if entry.ranked.rescued]
    best = [entries[id_] for id_ in cited[: started.top_k or MAX_RESULTS]]
    completed = _completed(with_rescued(best, rescued, started.top_k), answers[0].content.gaps)
    degradations = {kind for answer in answers for kind in answer.degradations}
    if len(answers) < len(rollouts):
        degradations.add(common.DEGRADATION_ROLLOUT_LOST)
    completed.degradations.extend(sorted(degradations))
    completed.cut_short = min(answer.cut_short for answer in answers)  # 0 unless all were cut short.
    completed.usage.CopyFrom(usage_of(*rollouts))
    return completed


def usage_of(*runs: Run) -> common.Usage:
    usages = [turn.response.usage for run in runs for turn in run.turns if turn.response]
    return common.Usage(
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cached_tokens=sum(usage.cached_tokens for usage in usages),
    )


def _cited(run: Run) -> tuple[Mapping[str, str], list[str]]:
    """The chunks that the answer names, with their justifications, and the ids that name nothing."""
    response = run.turns[-1].response
    assert response is not None
    places, dropped = [], []
    order = index_of if run.has_first_rules else _best_first(run)
    for citation in response.content.answer[: MAX_RESULTS if run.started.model else None]:
        named = run.named_by(citation.id)
        if not named:
            dropped.append(citation.id)
        chunk_ids, why = [id_ for id_ in named if id_ not in run.pruned] or named, citation.justification
        for at, chunk_id in enumerate(sorted(chunk_ids, key=order)):
            places.append((at, chunk_id, why if at * len(why) <= _REPEATED_CHARACTERS else ""))
    if not run.has_first_rules:  # Each document's best chunk comes before any document's second.
        places.sort(key=lambda place: place[0])
    cited: dict[str, str] = {}
    for _, chunk_id, why in places:
        cited.setdefault(chunk_id, why)
    return cited, dropped


def _best_first(run: Run) -> Callable[[str], tuple[int, float, int]]:
    """A sort key: hits in the order of the run's searches, then chunks that only a read showed, by their score."""
    hits = reciprocal_rank_fusion(call.shown for call in run.calls() if not call.is_read)
    ranks = {chunk_id: rank for rank, chunk_id in enumerate(hits)}
    return lambda id_: (ranks.get(id_, len(ranks)), -run.seen[id_].score, index_of(id_))


def _best_live(run: Run) -> Mapping[str, str]:
    ranking = reciprocal_rank_fusion(call.shown for call in run.calls())
    most = None if run.started.per_document else max(MAX_RESULTS, run.started.top_k)
    return dict.fromkeys([id_ for id_ in ranking if id_ not in run.pruned][:most], "")


def _completed(entries: Sequence[_Entry], gaps: Sequence[common.Gap]) -> facts.RunCompleted:
    content = facts.RunCompleted.Content(justifications=[entry.justification for entry in entries])
    results = [entry.ranked for entry in entries]
    weak = all(result.chunk.HasField("score") and result.chunk.score < WEAK_BELOW for result in results)
    if weak:
        content.gaps.extend(gaps or [common.Gap(kind=common.Gap.KIND_TOPIC)])
    return facts.RunCompleted(results=results, weak=weak, content=content)
