"""Turns what retrieval found into a call's one result: deduplicated, within budget, in a fixed order."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

from leafscar.harness import tools
from leafscar.harness.fold import apply
from leafscar.harness.prompts import Renderer
from leafscar.harness.state import Call, Run, document_of, index_of
from leafscar.harness.suspects import full_ranking
from leafscar.harness.tools import Candidate, Found, Invalid, Prune
from leafscar.harness.wording import fill
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.events_pb2 import Event

_SMALLEST_ALLOWANCE = 512


class Settled(NamedTuple):
    events: Sequence[Event]
    run: Run
    """The run's state after those events."""


def worth_fetching(run: Run, renderer: Renderer) -> list[Call]:
    """The pending calls that the budget might accept: in a full context, those that follow a prune."""
    full = renderer.count(run) > run.started.budget.reject
    calls = []
    for call in run.pending:
        if call.tool == facts.TOOL_PRUNE_CHUNKS:
            full = False
        elif not full:
            calls.append(call)
    return calls


def excluded_from(run: Run, tool: facts.Tool.ValueType) -> Collection[str]:
    """The chunks that a tool does not show."""
    if tool == facts.TOOL_SEARCH_CORPUS:
        return run.seen
    return () if tool == facts.TOOL_READ_DOCUMENT and not run.has_first_rules else run.pruned


def settle(run: Run, call: Call, found: Found | Invalid | None, renderer: Renderer) -> Settled:
    """Produces a call's result events. `run` has the results of the turn's earlier calls."""
    asked, budget = tools.intent(call), run.started.budget
    if isinstance(asked, Prune):
        return _after(
            run, _finished(call, facts.OUTCOME_OK), Event(chunks_pruned=_tombstones(run, call, asked))
        )
    if isinstance(problem := found if isinstance(found, Invalid) else asked, Invalid):
        return _after(run, _finished(call, facts.OUTCOME_INVALID, f"Error: {problem.message}"))
    used = renderer.count(run)
    if not isinstance(found, Found) or used > budget.reject:
        return _after(run, _rejected(run, call, used))

    excluded = excluded_from(run, call.tool)
    proposed = {candidate.chunk.id: candidate for candidate in found.candidates}
    candidates = {id_: candidate for id_, candidate in proposed.items() if id_ not in excluded}
    ranked: Iterator[Chunk] = (candidate.chunk for candidate in candidates.values())
    if call.tool == facts.TOOL_SEARCH_CORPUS:
        ranked = tools.showable(islice(ranked, tools.most_hits(run)))
    chunks = _pack(call, ranked, budget.window - used)
    # Escaping can make a result several times its chunks' size, so what counts is the rendered size.
    # The last sixteenth of the window stays free for the policy to prune or conclude in.
    while True:
        settled = _after(run, _shown(call, found, proposed, candidates, chunks), *_lifted(run, call, chunks))
        if not chunks or renderer.count(settled.run) <= budget.window - budget.window // 16:
            return settled
        chunks.pop()
        if not chunks:
            return _after(run, _rejected(run, call, used))


def _after(run: Run, *events: Event) -> Settled:
    return Settled(events, reduce(apply, events, run))


def _pack(call: Call, ranked: Iterator[Chunk], room: int) -> list[Chunk]:
    if call.tool == facts.TOOL_GREP_CORPUS:
        return list(islice(ranked, tools.GREP_HITS))
    allowance = tools.RESULT_TOKENS if room >= tools.RESULT_TOKENS else max(room // 2, _SMALLEST_ALLOWANCE)
    packed: list[Chunk] = []
    for chunk in ranked:
        allowance -= chunk.tokens
        if packed and allowance < 0:
            break
        packed.append(chunk)
    return packed


def _shown(
    call: Call,
    found: Found,
    proposed: Iterable[str],
    candidates: Mapping[str, Candidate],
    chunks: Sequence[Chunk],
) -> Event:
    event = _finished(call, facts.OUTCOME_OK)
    result = event.tool_call_finished
    in_reading_order = call.tool == facts.TOOL_READ_DOCUMENT
    result.shown.extend(sorted(chunks, key=lambda chunk: index_of(chunk.id)) if in_reading_order else chunks)
    result.candidates.extend(candidates)
    if scores := [each.rerank_score for each in candidates.values() if each.rerank_score is not None]:
        result.rerank_scores.extend(scores)
    if found.degradations:
        result.degradations.extend(found.degradations)
    if found.indexed:
        result.indexed.extend(found.indexed)
    if found.gaps:
        result.content.gaps.extend(found.gaps)
    if call.tool == facts.TOOL_SEARCH_CORPUS:
        if found.glossary:
            result.glossary_version = found.glossary_version
            result.content.glossary.extend(found.glossary)
        if focus := found.focus:
            result.focus.extend(focus.versions)
            result.content.MergeFrom(facts.ToolCallFinished.Content(names=focus.names, rest=focus.rest))
        if echoes := _echoes(full_ranking(proposed, found.echoes, tools.SEARCH_HITS), candidates):
            result.echoes.extend(echoes)
        result.lexical_ranks.extend([candidate.lexical_rank for candidate in candidates.values()])
        result.dense_ranks.extend([candidate.dense_rank for candidate in candidates.values()])
    return event


def _echoes(ranking: Sequence[str], unseen: Container[str]) -> list[facts.Echo]:
    """The echoes that retrieval reported, and the chunks that an earlier call of this turn has shown since."""
    return [facts.Echo(chunk=id_, rank=rank) for rank, id_ in enumerate(ranking, 1) if id_ not in unseen]


def _lifted(run: Run, call: Call, chunks: Sequence[Chunk]) -> list[Event]:
    again = [chunk.id for chunk in chunks if chunk.id in run.pruned]
    return [Event(chunks_restored=facts.ChunksRestored(chunks=again, call_id=call.id))] if again else []


def _tombstones(run: Run, call: Call, prune: Prune) -> facts.ChunksPruned:
    """Pruning a hit by its chunk id leaves the same chunk in a read's result. A document's id prunes both."""
    record = facts.ChunksPruned(call_id=call.id, turn=len(run.turns))
    hits = {id_ for each in run.calls() if not each.is_read for id_ in each.shown}
    in_view = [(each.is_read, id_) for each in run.calls() for id_ in each.shown if id_ not in each.gone]
    spared = {
        id_ for is_read, id_ in in_view if is_read and id_ in hits and document_of(id_) not in prune.ids
    }
    gone = set(run.pruned)
    if run.has_first_rules:
        spared.clear()
    gone |= spared.difference(id_ for is_read, id_ in in_view if not is_read)
    for name in prune.ids:
        named = run.named_by(name)
        record.unknown_ids += not named
        for chunk_id in named:
            listed = record.still_read if chunk_id in spared else record.chunks
            (record.already_pruned if chunk_id in gone else listed).append(chunk_id)
            gone.add(chunk_id)
    record.tokens_freed = sum(run.seen[chunk_id].tokens for chunk_id in (*record.chunks, *record.still_read))
    return record


def _rejected(run: Run, call: Call, used: int) -> Event:
    message = fill(run.started.content.wording.rejected, used=used, soft=run.started.budget.soft)
    return _finished(call, facts.OUTCOME_REJECTED, message)


def _finished(call: Call, outcome: facts.Outcome.ValueType, message: str = "") -> Event:
    result = facts.ToolCallFinished(call_id=call.id, index=call.index, tool=call.tool, outcome=outcome)
    if message:
        result.content.message = message
    return Event(tool_call_finished=result)
