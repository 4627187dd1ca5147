"""Whatever a model writes, the run goes on or ends on record."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.harness import tokens
from leafscar.harness.completions import parse_chat_message, parse_completion
from leafscar.harness.prompts import Renderer, at_each_prompt
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.offline import CONTROL, Offline, chunk, harmony

CASES = json.loads(Path(__file__).with_name("malformed.json").read_text())


def cases(kind):
    chosen = [case for case in CASES if kind in case["expect"]]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


@cases("calls")
def test_a_slip_in_a_call_is_repaired_on_record(case):
    response = parse_completion(harmony(case["completion"]))
    made = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in response.content.calls]
    assert made == case["expect"]["calls"]
    assert response.repairs
    assert response.content.raw_token_ids == harmony(case["completion"])


@cases("answer")
def test_a_slip_in_an_answer_is_repaired_on_record(case):
    response = parse_completion(harmony(case["completion"]))
    assert [citation.id for citation in response.content.answer] == case["expect"]["answer"]
    assert response.content.answer[0].justification == "States the cap."
    assert response.repairs


@cases("retry")
def test_an_unusable_output_is_asked_for_again_a_bounded_number_of_times(case):
    played = Offline()
    played.turn(case["completion"])
    assert played.run.turns[0].response.content.problem in tokens.decode(played.prompts[1])
    played.turn(case["completion"])
    played.turn(case["completion"])
    assert played.run.end.run_completed.cut_short == common.CUT_SHORT_MALFORMED


@cases("tool_error")
def test_a_bad_call_gets_an_error_that_says_how_to_mend_it(case):
    played = Offline()
    played.turn(case["completion"])
    result = played.run.turns[0].calls[0].result
    assert result.outcome == facts.OUTCOME_INVALID
    names = ["chunk_ids"] if "chunk_ids" in case["expect"]["tool_error"] else ["search_corpus", "grep_corpus"]
    assert all(name in result.content.message for name in names)


@pytest.mark.parametrize(
    "completion", [calls(search("a")), calls(search("a"), grep(r"\bb\d")), answer("1_0")]
)
def test_a_well_formed_output_needs_no_repair(completion):
    response = parse_completion(harmony(completion))
    assert not response.repairs
    assert not response.fault


def test_a_word_boundary_is_not_read_as_a_backspace():
    response = parse_completion(harmony(calls(grep("PATTERN")).replace("PATTERN", r"\bcap\b")))
    assert json.loads(response.content.calls[0].arguments) == {"pattern": r"\bcap\b"}


def test_half_an_answer_is_not_taken_for_a_whole_one():
    assert parse_completion(harmony(answer("1_0", "2_0"))[:-8]).fault == facts.FAULT_CUT_OFF


WELL_FORMED = [
    harmony(text)
    for text in (
        calls(search("a"), read("1")),
        calls(prune("1_0", "9")),
        calls(grep("b")),
        answer("1_0", "2"),
    )
]
TOKEN = st.sampled_from(list(CONTROL.values())) | st.integers(0, 2**32 - 1) | st.integers(0, 201_100)


@st.composite
def outputs(draw):
    """Well-formed outputs with pieces cut out, put in, or repeated to great length."""
    output = list(draw(st.sampled_from([[], *WELL_FORMED])))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(output)))
        output[at : at + draw(st.integers(0, 9))] = draw(st.lists(TOKEN, max_size=4)) * draw(
            st.sampled_from([1, 1, 1, 400])
        )
    return output


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(outputs(), min_size=1, max_size=6))
def test_any_output_ends_on_record_within_the_window_and_replays(script):
    played = Offline(soft=1200, reject=1600, window=2000, max_turns=8)
    while played.run.end is None:
        turn = len(played.run.turns)
        found = [chunk(f"{turn}_{index}", "漢字 and words " * 30) for index in range(3)]
        played.turn(script[turn % len(script)], [found, found])

    for prompt, turn in zip(played.prompts, played.run.turns, strict=True):
        assert len(prompt) + turn.prompt.max_new_tokens <= 2000
    replayed = [Renderer(run.started).prompt(run).tokens for _, run in at_each_prompt(played.events)]
    assert list(map(list, replayed)) == played.prompts


KEYS = st.sampled_from(["content", "tool_calls", "function", "name", "arguments", "tool_name", "text"])
LEAVES = (
    st.none()
    | st.integers()
    | st.text().filter(lambda text: "[" not in text and "no" not in text.lower())  # Those could be answers.
    | st.sampled_from(["search_corpus", "multi_tool_use", "{}", "\ud800"])
)
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(KEYS, JSON), st.booleans())
def test_any_chat_message_is_calls_or_a_fault_and_is_kept(message, cut_off):
    response = parse_chat_message(message, cut_off=cut_off)
    assert bool(response.fault) != bool(response.tools)
    assert json.loads(response.content.raw_message) == message
