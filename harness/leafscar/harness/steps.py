"""The agent loop, as a function from a state to what happens next."""

from dataclasses import dataclass

from leafscar.harness.prompts import Renderer, issue
from leafscar.harness.state import Call, Run
from leafscar.harness.usage import left_to_write
from leafscar.v1 import common_pb2 as common
from leafscar.v1.run_facts_pb2 import PromptIssued

MAX_FAULTS_IN_A_ROW = 3
_SHORTEST_REPLY = 256


@dataclass(frozen=True)
class Issue:
    """Record this prompt."""

    prompt: PromptIssued


@dataclass(frozen=True)
class Ask:
    """Send the recorded prompt to the policy."""


@dataclass(frozen=True)
class Execute:
    """Run the calls that have no result."""

    calls: list[Call]


@dataclass(frozen=True)
class Conclude:
    """Rank the answer or, where a limit cut the run short, the best live chunks."""

    cut_short: common.CutShort.ValueType = common.CUT_SHORT_UNSPECIFIED


Step = Issue | Ask | Execute | Conclude


def next_step(run: Run, renderer: Renderer, now: float) -> Step:
    turn, budget = (run.turns[-1] if run.turns else None), run.started.budget
    if turn and turn.answered:
        return Conclude()
    if now >= run.deadline:
        return Conclude(common.CUT_SHORT_TIME)
    if turn and turn.response is None:
        return Ask()
    if turn and turn.pending:
        return Execute(run.pending)
    if sum(recent.faulty for recent in run.turns[-MAX_FAULTS_IN_A_ROW:]) == MAX_FAULTS_IN_A_ROW:
        return Conclude(common.CUT_SHORT_MALFORMED)
    if len(run.turns) >= budget.max_turns:
        return Conclude(common.CUT_SHORT_TURNS)
    if (prompt := issue(run, renderer)) is None:
        return Conclude(common.CUT_SHORT_TOKENS)
    if budget.max_tokens and run.started.model:
        if (left := left_to_write(run, prompt.prompt_tokens)) < _SHORTEST_REPLY:
            return Conclude(common.CUT_SHORT_COST)
        prompt = issue(run, renderer, most_new_tokens=left) or prompt
    return Issue(prompt)
