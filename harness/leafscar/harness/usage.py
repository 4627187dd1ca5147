"""What a model's server counted, beside what we did: the run's cost, and whether a prompt arrived whole."""

from leafscar.harness.state import Run, Turn
from leafscar.harness.tokens import count
from leafscar.v1.run_facts_pb2 import ModelResponded, PromptIssued

# For the same text, another model's tokenizer can need fewer tokens than ours, but hardly this few.
_LEAST_SHARE, _SLACK_TOKENS = 0.65, 200


def left_to_write(run: Run, prompt_tokens: int) -> int:
    """How much of `max_tokens` a prompt of this size would leave for its reply."""
    rates = (_read(turn) / turn.prompt.prompt_tokens for turn in run.turns)
    return (
        run.started.budget.max_tokens - sum(map(_cost, run.turns)) - round(prompt_tokens * max([1, *rates]))
    )


def was_cut(run: Run, response: ModelResponded) -> bool:
    """Whether the server dropped part of the prompt that it has just answered.

    Its count is compared with ours, both in all and in what has been added since the turn before.
    """
    *earlier, turn = run.turns
    theirs, ours = response.usage.input_tokens, turn.prompt.prompt_tokens
    starts = [(0, 0)]
    if earlier and (last := earlier[-1].response) and last.usage.input_tokens and not last.prompt_cut:
        starts.append((last.usage.input_tokens, earlier[-1].prompt.prompt_tokens))
    if response.served.window and starts[-1][0] + ours - starts[-1][1] > max(response.served.window, theirs):
        return True
    if not theirs or theirs == ours:
        return False
    # A template may leave the model's own earlier thinking out.
    ours -= sum(count(each.response.content.reasoning) for each in earlier if each.response)
    return any(
        ours > our_start and theirs - their_start < _LEAST_SHARE * (ours - our_start) - _SLACK_TOKENS
        for their_start, our_start in starts
    )


def explain_cut(prompt: PromptIssued, response: ModelResponded) -> str:
    return (
        f"The prompt had about {prompt.prompt_tokens:,} tokens, and the model's server read "
        f"{response.usage.input_tokens:,}: it drops what does not fit its window. Serve the model with a longer one "
        "(for Ollama, OLLAMA_CONTEXT_LENGTH), or lower LEAFSCAR_BUDGET_WINDOW, _REJECT and _SOFT."
    )


def _read(turn: Turn) -> int:
    """Where a server reports nothing, our own count stands in."""
    return (turn.response and turn.response.usage.input_tokens) or turn.prompt.prompt_tokens


def _cost(turn: Turn) -> int:
    if turn.response is None:
        return 0
    content = turn.response.content
    return _read(turn) + (
        turn.response.usage.output_tokens or len(content.raw_token_ids) or count(content.raw_message)
    )
