"""Replays a run from its own events, with no model, no index and no database."""

from collections.abc import Iterator, Sequence

from leafscar.errors import InvalidArgument, NotFound
from leafscar.harness import tokens
from leafscar.harness.fold import FoldError, apply, fold
from leafscar.harness.prompts import Prompt, Renderer, at_each_prompt
from leafscar.harness.state import Run, version_of
from leafscar.harness.view import ERASED
from leafscar.record.format import Broken
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.audit_pb2 import GetContextResponse, Moment, TraceChunkResponse
from leafscar.v1.events_pb2 import Event


def context_at(history: Sequence[Event], turn: int) -> GetContextResponse:
    """What the policy had in view at a turn. Turn 0 means the last."""
    prompts = list(at_each_prompt(history))
    if rollouts := history[0].run_started.rollouts:
        raise InvalidArgument(f"This run only fuses others. Ask for one of {', '.join(rollouts)}.")
    if not prompts or turn > len(prompts):
        raise InvalidArgument(f"The run has {len(prompts)} turns, so there is no turn {turn or 1}.")
    event, run = prompts[turn - 1]
    prompt = _checked(event, run, renderer := Renderer(run.started))
    response = fold(history).turns[len(run.turns) - 1].response
    ids = [] if prompt.body else list(prompt.tokens or renderer.tokens(run))
    text = prompt.body.decode() or tokens.decode(ids)
    if run.withheld:  # The renderers know one kind of missing text.
        ids, text = [], text.replace(ERASED, "[withheld or erased]" if run.erased else "[withheld]")
    return GetContextResponse(
        turn=len(run.turns),
        prompt_format=run.started.prompt_format,
        prompt_token_ids=ids,
        prompt_text=text,
        live=run.live,
        pruned=[run.seen[chunk_id] for chunk_id in run.pruned],
        redacted=run.erased,
        withheld=run.withheld,
        prompt_cut=bool(response and response.prompt_cut),
    )


def check_prompts(history: Sequence[Event]) -> int:
    """Renders each of the run's own prompts again and compares it with its digest. Returns how many."""
    name, checked = history[-1].stream, 0
    try:
        renderer = Renderer(history[0].run_started)
        for event, run in at_each_prompt(history):
            if event.stream == name and not run.lacks_text:
                _checked(event, run, renderer)
                checked += 1
    except FoldError as error:
        raise Broken(name, history[-1].seq, str(error)) from error
    return checked


def trace_chunk(history: Sequence[Event], chunk_id: str) -> TraceChunkResponse:
    run, life = fold(history[:1]), TraceChunkResponse()
    for event in history[1:]:
        run = apply(run, event)
        life.moments.extend(_moments(run, event, chunk_id))
    if not life.moments:
        raise NotFound(f"The run never met a chunk {chunk_id[:40]!r}.")
    life.chunk.id, life.withheld = chunk_id, run.withheld
    for known in (*run.seen.values(), *(result.chunk for result in history[-1].run_completed.results)):
        if known.id == chunk_id:
            life.chunk.CopyFrom(known)
    return life


def _checked(event: Event, run: Run, renderer: Renderer) -> Prompt:
    prompt = renderer.prompt(run)
    if not run.lacks_text and prompt.digest != event.prompt_issued.content.digest:
        raise Broken(event.stream, event.seq, "the replayed prompt is not the one that was sent")
    return prompt


def _moments(run: Run, event: Event, chunk_id: str) -> Iterator[Moment]:
    result, completed = event.tool_call_finished, event.run_completed
    if chunk_id in result.candidates:
        at = list(result.candidates).index(chunk_id)
        shown = any(chunk.id == chunk_id for chunk in result.shown)
        moment = _of_call(run, result.call_id, Moment.KIND_SHOWN if shown else Moment.KIND_CANDIDATE, at + 1)
        if result.lexical_ranks:
            moment.lexical_rank, moment.dense_rank = result.lexical_ranks[at], result.dense_ranks[at]
        moment.names.extend(result.content.names)
        moment.rest, moment.named = result.content.rest, version_of(chunk_id) in result.focus
        text = next((_lower(chunk.passage.text) for chunk in result.shown if chunk.id == chunk_id), "")
        for match in result.content.glossary:
            moment.glossary.add(
                term=match.term, meanings=[each for each in match.meanings if _lower(each) in text]
            )
        moment.glossary_version = result.glossary_version
        yield moment
    if any(chunk_id in chunk.copies for chunk in result.shown):
        yield _of_call(run, result.call_id, Moment.KIND_FOLDED_AS_A_COPY)
    for echo in result.echoes:
        if echo.chunk == chunk_id:
            yield _of_call(run, result.call_id, Moment.KIND_ECHOED, echo.rank)
    if chunk_id in event.chunks_pruned.chunks:
        yield _of_call(run, event.chunks_pruned.call_id, Moment.KIND_PRUNED)
    if chunk_id in event.chunks_pruned.still_read:
        yield _of_call(run, event.chunks_pruned.call_id, Moment.KIND_PRUNED_AS_A_HIT)
    if chunk_id in event.chunks_restored.chunks:
        read, kind = event.chunks_restored.call_id, Moment.KIND_RESTORED
        yield _of_call(run, read, kind) if read else Moment(kind=kind, turn=len(run.turns) + 1)
    if any(suspect.chunk == chunk_id for suspect in completed.suspects):
        yield Moment(kind=Moment.KIND_SUSPECTED, turn=len(run.turns))
    for at, ranked in enumerate(completed.results):
        if ranked.chunk.id == chunk_id:
            why = "".join(completed.content.justifications[at : at + 1])
            yield Moment(kind=Moment.KIND_RETURNED, turn=len(run.turns), reasoning=why, rank=at + 1)


def _lower(text: str) -> str:
    return " ".join(text.casefold().split())


def _of_call(run: Run, call_id: str, kind: Moment.Kind.ValueType, rank: int = 0) -> Moment:
    turn = run.turns[-1]
    call = next(call for call in turn.calls if call.id == call_id)
    written = facts.Call(name=call.name, arguments=call.arguments)
    reasoning = turn.response.content.reasoning if turn.response else ""
    return Moment(kind=kind, turn=turn.number, call=written, reasoning=reasoning, rank=rank)
