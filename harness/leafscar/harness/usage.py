"""Compares the model server's token counts with ours, for the run's cost and to detect a truncated prompt."""

from leafscar.harness.state import Run, Turn
from leafscar.harness.tokens import count
from leafscar.v1.run_facts_pb2 import TOOL_PRUNE_CHUNKS, ModelResponded, PromptIssued

# For the same text, another model's tokenizer can need fewer tokens than ours, but rarely this few.
_LEAST_SHARE, _SLACK_TOKENS = 0.65, 200


def left_to_write(run: Run, prompt_tokens: int) -> int:
    """How much of `max_tokens` a prompt of this size would leave for its reply."""
    rates = (_read(turn) / turn.prompt.prompt_tokens for turn in run.turns)
    return (
        run.started.budget.max_tokens - sum(map(_cost, run.turns)) - round(prompt_tokens * max([1, *rates]))
    )


def was_cut(run: Run, response: ModelResponded) -> bool:
    """Whether the server dropped part of the prompt that it has just answered.

    The server's count is compared with ours, both in total and for what was added since the previous turn.
    """
    *earlier, turn = run.turns
    theirs, ours = response.usage.input_tokens, turn.prompt.prompt_tokens
    their_last, our_last = _trusted_counts(earlier[-1]) if earlier else (0, 0)
    if response.served.window and their_last + ours - our_last > max(response.served.window, theirs):
        return True
    if not theirs or theirs == ours:
        return False
    if _falls_short(theirs, ours - sum(map(_own_words, earlier))):
        return True
    # A turn that also pruned is not checked further: the pruned text may be far more of the server's tokens than ours.
    if not their_last or any(call.tool == TOOL_PRUNE_CHUNKS for call in earlier[-1].calls):
        return False
    # At a new message from the user, a template may drop the thinking of every turn before it.
    doubtful = earlier if turn.prompt.notice_tokens or earlier[-1].faulty else earlier[-1:]
    return _falls_short(theirs - their_last, ours - our_last - sum(map(_own_words, doubtful)))


def explain_cut(prompt: PromptIssued, response: ModelResponded) -> str:
    return (
        f"The prompt had about {prompt.prompt_tokens:,} tokens, and the model's server read "
        f"{response.usage.input_tokens:,}: it drops what does not fit its window. Serve the model with a longer one "
        "(for Ollama, OLLAMA_CONTEXT_LENGTH), or lower LEAFSCAR_BUDGET_WINDOW, _REJECT and _SOFT."
    )


def _trusted_counts(turn: Turn) -> tuple[int, int]:
    """The server's token count and ours, for a prompt that arrived whole. Otherwise zeros."""
    if turn.response and turn.response.usage.input_tokens and not turn.response.prompt_cut:
        return turn.response.usage.input_tokens, turn.prompt.prompt_tokens
    return 0, 0


def _falls_short(theirs: int, ours: int) -> bool:
    return ours > 0 and theirs < _LEAST_SHARE * ours - _SLACK_TOKENS


def _own_words(turn: Turn) -> int:
    """The tokens that the model wrote. A template may omit its thinking, and our escapes in its arguments."""
    if turn.response is None:
        return 0
    written = count(turn.response.content.reasoning) + sum(count(call.arguments) for call in turn.calls)
    return max(written, turn.response.usage.output_tokens)


def _read(turn: Turn) -> int:
    """The turn's input tokens. If the server reports none, our own count is used."""
    return (turn.response and turn.response.usage.input_tokens) or turn.prompt.prompt_tokens


def _cost(turn: Turn) -> int:
    if turn.response is None:
        return 0
    content = turn.response.content
    return _read(turn) + (
        turn.response.usage.output_tokens or len(content.raw_token_ids) or count(content.raw_message)
    )
