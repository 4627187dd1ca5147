"""A slip is mended, or the model is asked again. No id or query is ever made up."""

import json
import random
import re

import pytest

from leafscar.harness.completions import parse_chat_message, parse_completion
from leafscar.v1 import run_facts_pb2 as facts
from tests.support.completions import calls, grep, prune, read, search
from tests.support.offline import Offline, chunk, harmony

PARALLEL = "multi_tool_use"
ENTRY = '{"tool_name": "search_corpus", "parameters": {"query": "%s"}}'
A, B = ENTRY % "a", ENTRY % "b"


def parsed(tool, arguments, run=None):
    return parse_completion(
        harmony(f"<|channel|>commentary to=functions.{tool}<|message|>{arguments}<|call|>"), run
    )


def uses(response):
    return [(call.name, json.loads(call.arguments)) for call in response.content.calls]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('{"query": "lease cap"', search("lease cap")),
        ('"query": "lease cap"}', search("lease cap")),
        ('{{"query": "lease cap"}}', search("lease cap")),
        ('[{"query": "lease cap"}]', search("lease cap")),
        ('{"query": "lease cap"]}', search("lease cap")),
        ('{"query": "lease cap",} I\'ll wait.', search("lease cap")),
        ("{'query': 'the firm's \"cap\"'}", search('the firm\'s "cap"')),
        ("{'query': 'Inès\\'s \\u20ac'}", search("Inès's €")),
        ("{query: “lease cap”}", search("lease cap")),
        ('{"query": "the "lease cap" clause", "top_k": 5}', search('the "lease cap" clause')),
        ('{"query": ""lease cap""}', search('"lease cap"')),
        ('{"query": "terms "a", "b" and "c""}', search('terms "a", "b" and "c"')),
        ('{"query": "a 5" pipe"}', search('a 5" pipe')),
        ('{"query": "say "a"} twice"}', search('say "a"} twice')),
        ('{"pattern": "\\bTL-\\d{3}[a-z]",}', grep(r"\bTL-\d{3}[a-z]")),
        ('{"chunk_ids": [12_0, 13_10]}', prune("12_0", "13_10")),
        ('{"chunk_ids": ["12_0" "13_1",]', prune("12_0", "13_1")),
        ('{"chunk_ids": ["12_0"]}, "13_1"]}', prune("12_0", "13_1")),
        ('{"chunk_ids": [["12_0", "doc_13"]]}', prune("12_0", "13")),
        ('{"chunk_ids": "12_0, 13_1"}', prune("12_0", "13_1")),
        ('{"chunk_ids": "[\\"12_0\\", \\"13_1\\"]"}', prune("12_0", "13_1")),
        ("[12_0, 13_1]", prune("12_0", "13_1")),
        ('{"doc_id": 12_0}', read("12_0")),
        ('{"doc_id": "doc_12"}', read("12")),
        ('{"doc_id": "# DOCUMENT ID: 12_0 (200 tokens)"}', read("12_0")),
    ],
)
def test_a_slip_is_mended_on_record_for_either_kind_of_model(written, expected):
    function = {"name": expected[0], "arguments": written}
    chat = parse_chat_message({"tool_calls": [{"function": function}]}, cut_off=False)
    for response in (parsed(expected[0], written), chat):
        assert uses(response) == [expected]
        assert {facts.REPAIR_JSON, facts.REPAIR_ID}.intersection(response.repairs)


@pytest.mark.parametrize(
    "written",
    [
        f'{{"tool_calls": [{A}, {B}}}',
        f'{{"tool_calls": [{A}]}}, {B}]}}',
        f"[{A[:-1]}, {B}]",
        f"[{A[:-1]}, {B[1:]}]",
        f"[{A}{B},]",
        f"{A}, {B}",
    ],
)
def test_no_call_of_a_parallel_one_is_lost_to_a_bracket(written):
    assert uses(parsed(PARALLEL, written)) == [search("a"), search("b")]


@pytest.mark.parametrize(
    ("tool", "written"),
    [
        ("search_corpus", '{"query": "lease cap}'),
        ("search_corpus", '{"query": "a", "b"}'),
        ("search_corpus", '{"query": "a" + "b"}'),
        ("search_corpus", '{"query": "a", // not "b"\n}'),
        ("search_corpus", '{"query": "a"]} and then "b"'),
        ("search_corpus", "{query: 'the firm's cap', limit: 5, note: 'x'}"),
        (PARALLEL, '[{"id": 1, "tool_name": "read_document", "parameters": {"document": "7"}},]'),
        ("search_corpus", "{query: lease cap}"),
        ("search_corpus", "{'pattern': 'a'}"),
        ("prune_chunks", '{"chunk_ids": [12_0-12_3]}'),
        ("prune_chunks", '{"chunk_ids": [12_0], // but keep 13_0\n}'),
        (PARALLEL, f"[{A.replace('a' + chr(34) + '}', 'a}')}, {B}]"),
        (PARALLEL, f'[{{"tool_name": "grep_corpus", {B}]'),
    ],
)
def test_what_can_be_read_in_two_ways_is_asked_for_again(tool, written):
    assert parsed(tool, written).fault == facts.FAULT_BAD_ARGUMENTS


@pytest.mark.parametrize("written", ["12 0", "doc 12 chunk 3", "chunk 3", "12_0,1,2", "1,234_0"])
def test_a_part_of_an_id_is_never_taken_for_a_whole_document(written):
    assert uses(parsed("prune_chunks", json.dumps({"chunk_ids": [written]}))) == [prune(written)]


def test_what_was_cut_off_is_not_mended():
    assert parse_completion(harmony(calls(prune("12_0", "13_10")))[:-3]).fault == facts.FAULT_CUT_OFF


def test_a_run_of_the_first_release_gets_no_new_repair():
    assert parsed("prune_chunks", "{'chunk_ids': [12_0]}", Offline(version=1).run).fault


TEXTS = [
    "lease cap",
    'the "cap" clause',
    "firm's [2019] {x}",
    "a, b: c",
    '"exact phrase"',
    "港湾 €5",
    r"TL-\d{2}",
    "12_0",
]


def _a_call(dice):
    ids = [f"{dice.randint(1, 999)}_{dice.randint(0, 20)}" for _ in range(dice.randint(1, 4))]
    return dice.choice([search(dice.choice(TEXTS)), grep(dice.choice(TEXTS)), read(ids[0]), prune(*ids)])


def _damaged(dice, value, slips):
    """JSON with slips in its punctuation, and none in its texts."""
    if isinstance(value, str):
        if "bare" in slips and re.fullmatch(r"\d+_\d+", value):
            return value
        text = json.dumps(value, ensure_ascii=False)
        text = text.replace('\\"', '"') if slips & {"unescaped", "single"} else text
        return f"'{text[1:-1]}'" if "single" in slips else text
    if isinstance(value, dict):
        parts, pair = (
            [f"{_damaged(dice, k, slips)}: {_damaged(dice, v, slips)}" for k, v in value.items()],
            "{}",
        )
    else:
        parts, pair = [_damaged(dice, each, slips) for each in value], "[]"
    opening, closing = (
        dice.choice(["", each * 2, each + "]"]) if "brackets" in slips and dice.random() < 0.2 else each
        for each in pair
    )
    return opening + ", ".join(parts) + "," * ("comma" in slips and dice.random() < 0.5) + closing


def test_a_damaged_call_is_mended_to_what_was_meant_or_not_at_all():
    dice, mended = random.Random(17), 0
    for _ in range(3000):
        meant = [_a_call(dice) for _ in range(dice.choice([1, 1, 2, 3]))]
        entries = [{"tool_name": tool, "parameters": parameters} for tool, parameters in meant]
        tool, value = (
            meant[0] if len(meant) == 1 else (PARALLEL, dice.choice([entries, {"tool_calls": entries}]))
        )
        slips = set(dice.sample(["bare", "unescaped", "single", "brackets", "comma"], dice.randint(1, 3)))
        response = parsed(tool, written := _damaged(dice, value, slips))
        assert response.fault or uses(response) == meant, written
        mended += not response.fault
    assert mended > 2800


def test_after_any_damage_a_call_holds_only_what_was_written():
    dice = random.Random(18)
    for _ in range(3000):
        tool, arguments = _a_call(dice)
        written = list(json.dumps(arguments, ensure_ascii=False))
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(written))
            written[at : at + dice.randint(0, 1)] = dice.choice(["", *"{}[],:'\" "])
        text = "".join(written).replace("\\", "")
        for _, made in uses(parsed(tool, text)):
            for value in made.values():
                assert all(str(each) in text for each in (value if isinstance(value, list) else [value])), (
                    text
                )


def ended(final, analysis="Enough.", version=2):
    played = Offline(version=version)
    played.turn(calls(search("a")), [[chunk("7_0", "seven"), chunk("8_1", "eight")]])
    played.turn(
        f"<|channel|>analysis<|message|>{analysis}<|end|><|start|>assistant<|channel|>final<|message|>{final}<|return|>"
    )
    return played.run.end and [result.chunk.id for result in played.run.end.run_completed.results]


DRAFT = "Perhaps <Document id=8_1><Justification>Maybe.</Justification></Document>"


@pytest.mark.parametrize(
    "final",
    [
        "<Document id=doc_7_0></Document><Document id='Document 8'></Document>",
        "<Document id={7_0}><Justification>Nothing more.</Justification></Document><document ID: [8_1]>",
        '<Document id="7_0, 8_1"/>',
        "<Document id=7_0 rank=1></Document><Document id=“chunk-8_1”></Document>",
        "<Documents><Document id=7_0></Document><Document rank=2 id=8_1></Document></Documents>",
        "<think>Not <Document id=8_1> first.</think><Document id=7_0/><Document id=8_1/>",
        '[{"doc_id": 7, "chunk_id": "7_0"}, {"id": 8}]',
        '["7_0", "doc_8"]',
        "```json\n[7_0, 8]\n```",
        '{"documents": [{"id": "7_0", "justification": "It says so."}, {"doc_id": 8}]}',
    ],
)
def test_an_answer_in_another_form_is_resolved(final):
    assert ended(final, DRAFT) == ["7_0", "8_1"]


@pytest.mark.parametrize(
    "final",
    [
        "The relevant documents are 7_0 and 8_1.",
        "See 7 and 8. Nothing else was found.",
        "<Document id=lease.pdf></Document>",
        "<Document>7_0</Document>",
        '["7_0", "the lease"]',
        "The cap is twelve million.",
    ],
)
def test_a_doubtful_answer_is_asked_for_again_and_is_no_empty_success(final):
    assert ended(final) is None
    assert ended(final, version=1) in ([], None)


@pytest.mark.parametrize(
    "final",
    [
        "<Document id=99></Document>",
        "[2019]",
        "<Document id=7_0></Document><Document>8_1</Document>",
        "Relevant: 7_0\n<None/>",
        '[{"id": 7, "doc_id": "8_1"}]',
        '[["7_0", 8]]',
        '{"chunk_ids": ["7_0"]}',
        '{"relevant": [{"id": "7_0"}], "irrelevant": [{"id": "8_1"}]}',
        '<tool_call>{"name": "search_corpus", "arguments": {"query": "no evidence"}}</tool_call>',
        "The lease policy is the relevant one. I did not find anything else.",
        "The cap is twelve million. The documents do not mention the year.",
        "No document gives the year, but the cap is twelve million.",
        "The policy does not cover old vessels.",
        "No, the bank was not found liable.",
        "Nothing found yet. Let me search again.",
        "Keine relevanten Dokumente gefunden.",
        "Ignore the list above.",
    ],
)
def test_neither_a_draft_nor_an_empty_list_stands_in_for_an_answer_that_is_not_understood(final):
    assert ended(final, DRAFT) is None


@pytest.mark.parametrize(
    "final",
    [
        "<None/>",
        "[]",
        '```json\n{"documents": []}\n```',
        "Nothing was found.",
        "I couldn't find any relevant documents.",
        "I found nothing.",
        "After searching the corpus thoroughly, I was unable to locate any evidence.",
        "I searched for the cap, but no relevant documents were found.",
        "None of the retrieved documents are relevant to the query.",
        "The corpus doesn't contain information on this.",
        "On reflection, nothing in the corpus bears on the query.",
        "The search came up empty.",
    ],
)
def test_a_final_word_that_nothing_was_found_beats_a_draft(final):
    assert ended(final, DRAFT) == []


def test_a_draft_counts_where_the_final_word_only_points_to_it():
    assert ended("They are listed above.", DRAFT) == ["8_1"]


def test_a_model_that_has_not_searched_cannot_have_found_nothing():
    message = {"content": "I have no information on that."}
    assert parse_chat_message(message, cut_off=False, run=Offline().run).fault == facts.FAULT_BAD_ANSWER
