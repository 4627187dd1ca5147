"""Every transition of a run. Live runs, recovery, replay and forks all pass through `apply`.

The fold only reads what was recorded. It never parses, counts or decides again, and it needs no
content: with all text erased, a run keeps its structure.
"""

from collections.abc import Callable, Iterable

from leafscar.harness.state import Call, Run, Turn
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event

ENDINGS = frozenset({"run_completed", "run_failed", "run_cancelled"})


class FoldError(Exception):
    """The events are not a history that this release could have written."""


def fold(events: Iterable[Event]) -> Run:
    """The state after a run's events. For a fork, they begin with what it inherits."""
    history = iter(events)
    first = next(history, None)
    if first is None or not first.HasField("run_started"):
        raise FoldError("a run must begin with runStarted")
    run = Run(first, erased=first.erased, withheld=first.withheld)
    for event in history:
        run = apply(run, event)
    return run


def apply(run: Run, event: Event) -> Run:
    fact = event.WhichOneof("fact")
    if run.end is not None:
        raise FoldError(f"{fact} follows the end of {run.name}")
    if event.erased:
        run = run.but(erased=True)
    if event.withheld:
        run = run.but(withheld=True)
    match fact:
        case "run_started" if event.run_started.fork.run == run.name:
            return run.but(start=event, started=event.run_started, stalls=0)
        case "conversation_recalled":
            return run.but(recalled=event.conversation_recalled)
        case "prompt_issued":
            return run.but(turns=(*run.turns, Turn(event.prompt_issued)))
        case "model_attempt_failed":
            return _with_turn(run, _turn(run).but(failed_attempts=event.model_attempt_failed.attempt))
        case "model_responded":
            return _responded(run, event)
        case "tool_call_started":
            started = event.tool_call_started
            return _with_call(run, _pending(run, started.index).but(attempts=started.attempt))
        case "tool_call_finished":
            return _finished(run, event.tool_call_finished)
        case "chunks_pruned":
            return _pruned(run, event.chunks_pruned)
        case "chunks_restored":
            return _restored(run, event.chunks_restored)
        case "run_resumed":
            return run.but(stalls=run.stalls + event.run_resumed.takeover)
        case _ if fact in ENDINGS:
            return run.but(end=event)
    raise FoldError(f"{fact or 'a fact that this release does not know'} has no place in {run.name}")


def _responded(run: Run, event: Event) -> Run:
    turn, response = _turn(run), event.model_responded
    if turn.response is not None:
        raise FoldError(f"turn {turn.number} of {run.name} has two responses")
    prefix = f"{run.name.rpartition('/')[2]}-{turn.number}"
    written = response.content.calls or [facts.Call()] * len(response.tools)
    calls = tuple(
        Call(f"{prefix}-{index}", index, tool, call.name, call.arguments)
        for index, (tool, call) in enumerate(zip(response.tools, written, strict=True))
    )
    turn = turn.but(response=response, calls=calls, request=event.request)
    return _with_turn(run, turn).but(stalls=0)


def _finished(run: Run, result: facts.ToolCallFinished) -> Run:
    shown = {chunk.id: chunk for chunk in result.shown}
    call = _pending(run, result.index).but(result=result, shown=tuple(shown))
    return _with_call(run, call).but(seen={**run.seen, **shown}, stalls=0)


def _pruned(run: Run, prune: facts.ChunksPruned) -> Run:
    of_reads, of_hits = set(prune.chunks), {*prune.chunks, *prune.still_read}
    run = _with_gone(
        run, lambda call: call.gone | (of_reads if call.is_read else of_hits).intersection(call.shown)
    )
    return run.but(pruned={**run.pruned, **dict.fromkeys(prune.chunks, prune.turn)})


def _restored(run: Run, restore: facts.ChunksRestored) -> Run:
    restored = set(restore.chunks)
    if not restore.call_id:
        run = _with_gone(run, lambda call: call.gone - restored)
    return run.but(pruned={id_: turn for id_, turn in run.pruned.items() if id_ not in restored})


def _with_gone(run: Run, gone_from: Callable[[Call], frozenset[str]]) -> Run:
    """An unchanged turn stays the same object, and so keeps its cached rendering."""

    def changed(turn: Turn) -> Turn:
        if all(gone_from(call) == call.gone for call in turn.calls):
            return turn
        return turn.but(calls=tuple(call.but(gone=gone_from(call)) for call in turn.calls))

    return run.but(turns=tuple(map(changed, run.turns)))


def _turn(run: Run) -> Turn:
    if not run.turns:
        raise FoldError(f"{run.name} acts before its first prompt")
    return run.turns[-1]


def _pending(run: Run, index: int) -> Call:
    calls = _turn(run).calls
    if index >= len(calls) or calls[index].result is not None:
        raise FoldError(
            f"call {index} of turn {len(run.turns)} of {run.name} was never made, or has a result"
        )
    return calls[index]


def _with_turn(run: Run, turn: Turn) -> Run:
    return run.but(turns=(*run.turns[:-1], turn))


def _with_call(run: Run, call: Call) -> Run:
    turn = run.turns[-1]
    calls = (*turn.calls[: call.index], call, *turn.calls[call.index + 1 :])
    return _with_turn(run, turn.but(calls=calls))
