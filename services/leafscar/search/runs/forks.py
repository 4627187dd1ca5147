"""Where a run can be forked, and by whom."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.errors import Erased, FailedPrecondition, InvalidArgument, PermissionDenied
from leafscar.governance.access.permissions import Caller, Permissions
from leafscar.harness.fold import fold
from leafscar.harness.state import Run
from leafscar.search.policies.base import Policies
from leafscar.search.set_up import EXTERNAL
from leafscar.v1.events_pb2 import Event


@dataclass(frozen=True)
class ForkPoints:
    permissions: Permissions
    policies: Policies

    async def inherited(
        self, caller: Caller, history: Sequence[Event], restore: Sequence[str], turn: int = 0
    ) -> Sequence[Event]:
        """The events that a fork begins with. Raises unless this caller can make that fork."""
        self._check_playable(fold(history))
        turn = turn or _last_prune(history, restore) + 1
        prompts = [at for at, event in enumerate(history) if event.HasField("prompt_issued")]
        if turn > len(prompts):
            raise InvalidArgument(f"The run has {len(prompts)} turns, so it cannot be forked at turn {turn}.")
        before = fold(inherited := history[: prompts[turn - 1]])
        if unpruned := [id_ for id_ in restore if id_ not in before.pruned]:
            raise InvalidArgument(f"{unpruned[0][:40]} had not been pruned before turn {turn}.")
        await self.permissions.check_run(caller, before)
        return inherited

    async def undoable(self, caller: Caller, history: Sequence[Event]) -> tuple[list[str], str]:
        """The pruned chunks that this caller can restore, and why the others cannot be."""
        run, chunk_ids = fold(history), list[str]()
        for turn in sorted(set(run.pruned.values())):
            pruned = [id_ for id_, pruned_in in run.pruned.items() if pruned_in == turn]
            try:
                await self.inherited(caller, history, pruned)
            except InvalidArgument:
                return chunk_ids, "No turn followed the prune, so there is nothing to play again."
            except (FailedPrecondition, PermissionDenied) as error:
                return chunk_ids, str(error)  # What stops this turn's prunes stops all later ones.
            chunk_ids += pruned
        return chunk_ids, ""

    def _check_playable(self, run: Run) -> None:
        started = run.started
        if run.erased:
            raise Erased("Text of this run has been erased, so it cannot be forked.", run=run.name)
        if started.trial.repeats:
            raise FailedPrecondition(
                f"A test cannot be forked. Fork {started.trial.repeats}, which it repeats."
            )
        if started.rollouts or started.policy == EXTERNAL:
            remedy = "Fork one of its rollouts." if started.rollouts else "Its caller drove this run."
            raise FailedPrecondition(f"Only a run with a policy of its own can be forked. {remedy}")
        policy = self.policies.by_name.get(started.policy)
        if policy is None or policy.model != started.model:
            raise FailedPrecondition(
                f"The service no longer has {started.model or started.policy}, which made this run."
            )


def _last_prune(history: Sequence[Event], chunk_ids: Sequence[str]) -> int:
    """The last turn that pruned any of the chunks, even if a read has since restored it. 0 if none did."""
    prunes = (event.chunks_pruned for event in history)
    return max((prune.turn for prune in prunes if set(prune.chunks).intersection(chunk_ids)), default=0)
