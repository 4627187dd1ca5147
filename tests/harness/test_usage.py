"""A cut prompt is told from a server that only counts differently."""

import pytest

from leafscar.harness.actions import call_tools
from leafscar.harness.state import Call, Run, Turn
from leafscar.harness.usage import was_cut
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import ModelResponded, PromptIssued
from tests.support.completions import prune, search


def turn(ours, theirs, *uses, thought="", written=0):
    response = call_tools(thought, uses)
    response.usage.input_tokens, response.usage.output_tokens = theirs, written
    made = zip(response.tools, response.content.calls, strict=True)
    calls = tuple(Call("", at, tool, call.name, call.arguments) for at, (tool, call) in enumerate(made))
    return Turn(PromptIssued(prompt_tokens=ours), response, calls)


def is_cut(earlier, ours, theirs, notice=0):
    run = Run(Event(), (*earlier, Turn(PromptIssued(prompt_tokens=ours, notice_tokens=notice))))
    return was_cut(run, ModelResponded(usage={"input_tokens": theirs}))


def test_a_prune_of_text_that_costs_the_server_more_is_no_cut():
    """Tables of figures, for a tokenizer that takes digits one by one, give way to prose."""
    assert not is_cut([turn(9000, 14_000, prune("1"), search("a"))], 9600, 11_500)
    assert is_cut([turn(9000, 14_000, prune("1"), search("a"))], 9600, 4000)


def test_hidden_thinking_that_a_notice_drops_is_no_cut():
    earlier = [turn(1200, 1200, search("a"), written=5000), turn(13_000, 18_000, search("b"))]
    assert not is_cut(earlier, 17_000, 17_000, notice=17_000)


def test_queries_that_we_count_with_their_escapes_are_no_cut():
    searches = [search("港湾银行的审计委员会主席是谁以及船舶租赁上限是多少")] * 12
    assert not is_cut([turn(1200, 1200, *searches)], 2900, 1800)


@pytest.mark.parametrize(("theirs", "expected"), [(12_000, False), (8192, True)])
def test_long_thinking_in_earlier_turns_hides_no_cut(theirs, expected):
    earlier = [turn(1200, 1200, search("a"), thought="Hm, " * 1500), turn(8000, 8000, search("b"))]
    assert is_cut(earlier, 12_000, theirs) == expected
