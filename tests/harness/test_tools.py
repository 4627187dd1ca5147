"""Deduplication, tombstones, the budget and the answer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.harness import tokens
from leafscar.harness.fold import FoldError, apply, fold
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.offline import Offline, chunk

A, B, C = chunk("1_0", "alpha"), chunk("1_1", "beta"), chunk("2_0", "gamma")


def shown(played):
    return [list(call.shown) for call in played.run.calls()]


def results(played):
    return [(result.chunk.id, result.pruned) for result in played.run.end.run_completed.results]


def test_search_shows_no_chunk_twice_and_grep_may():
    played = Offline()
    played.turn(calls(search("a"), search("b"), grep("c")), [[A, B], [B, C], [A]])
    assert shown(played) == [["1_0", "1_1"], ["2_0"], ["1_0"]]


def in_view(played):
    return tokens.decode(played.prompts[-1])


@pytest.mark.parametrize(("version", "read_shows"), [(1, ["1_1"]), (2, ["1_0", "1_1"])])
def test_only_a_read_shows_a_pruned_chunk_again(version, read_shows):
    played = Offline(version=version)
    played.turn(calls(search("a")), [[A]])
    played.turn(calls(prune("1_0"), search("a"), grep("a"), read("1")), [None, [A], [A], [A, B]])
    assert shown(played)[2:] == [[], [], read_shows]
    assert [chunk.id for chunk in played.run.live] == read_shows
    assert "DOCUMENT ID" not in in_view(played)


@pytest.mark.parametrize(("version", "copies"), [(1, 0), (2, 1)])
def test_pruning_a_hit_leaves_it_in_the_document_that_was_read(version, copies):
    played = Offline(version=version)
    played.turn(calls(search("a")), [[B]])
    played.turn(calls(read("1")), [[A, B]])
    for _ in range(2):
        played.turn(calls(prune("1_1", "1_1")))
        assert (in_view(played).count("beta"), "DOCUMENT ID" in in_view(played)) == (copies, False)
        assert len(played.run.pruned) == 1 - copies
    played.turn(calls(prune("1_0")))
    assert ("alpha" in in_view(played), in_view(played).count("beta")) == (False, copies)
    played.turn(calls(prune("1")))
    assert not played.run.live and "beta" not in in_view(played)


def test_a_document_that_is_read_again_is_in_view_once():
    played = Offline()
    for use in (read("1"), prune("1"), read("1")):
        played.turn(calls(use), [[A, B]])
    assert (in_view(played).count("alphabeta"), played.run.pruned) == (1, {})


@pytest.mark.parametrize(("version", "expected"), [(1, "7_0 7_1 7_2 7_3 7_4"), (2, "7_6 8_2 9_0 7_3 8_0")])
def test_each_cited_document_leads_with_its_best_chunk(version, expected):
    played = Offline(version=version)
    played.run.started.top_k = 5
    document = [chunk(f"7_{index}", "word") for index in range(8)]
    document[3].score = 0.9
    played.turn(calls(search("a")), [[document[6], chunk("8_2", "x"), chunk("9_0", "y"), chunk("8_0", "z")]])
    played.turn(calls(read("7")), [document])
    played.turn(answer("7", "8", "9"))
    assert [id_ for id_, _ in results(played)] == expected.split()


@pytest.mark.parametrize(("version", "outcome"), [(1, facts.OUTCOME_REJECTED), (2, facts.OUTCOME_OK)])
def test_in_a_full_context_a_prune_makes_room_for_a_search_that_came_before_it(version, outcome):
    played = Offline(version=version, soft=2000, reject=2500, window=9000)
    played.turn(calls(search("a")), [[chunk("1_0", " word" * 2000)]])
    played.turn(calls(search("b"), prune("1_0")), [[C]])
    assert played.run.turns[1].calls[0].result.outcome == outcome


def test_a_read_is_pruned_by_its_document_id():
    played = Offline()
    played.turn(calls(read("1")), [[B, A]])
    assert "alphabeta" in tokens.decode(played.prompts[-1])
    played.turn(calls(prune("1")))
    assert "alpha" not in tokens.decode(played.prompts[-1])


def test_unknown_and_repeated_ids_are_told_from_real_prunes():
    played = Offline()
    played.turn(calls(search("a")), [[A, C]])
    played.turn(calls(prune("1_0", "1_0", "77_7")))
    [record] = [event.chunks_pruned for event in played.events if event.HasField("chunks_pruned")]
    assert (record.chunks, record.already_pruned, record.unknown_ids) == (["1_0"], ["1_0"], 1)
    assert record.tokens_freed == A.tokens


def test_an_answer_marks_a_pruned_chunk_and_drops_an_unseen_one():
    played = Offline()
    played.turn(calls(search("a")), [[A, B, C]])
    played.turn(calls(prune("2_0")))
    played.turn(answer('"2_0"', "9_9", "1"))
    assert results(played) == [("2_0", True), ("1_0", False), ("1_1", False)]
    assert played.run.end.run_completed.content.dropped_ids == ["9_9"]


def test_a_search_shows_at_most_ten_chunks_and_4096_tokens():
    played = Offline()
    small = [chunk(f"1_{index}", "word") for index in range(30)]
    large = [chunk(f"2_{index}", " word" * 500) for index in range(30)]
    played.turn(calls(search("a"), search("b")), [small, large])
    assert list(map(len, shown(played))) == [10, 8]


def test_earlier_calls_of_a_turn_count_towards_rejection():
    played = Offline(soft=1500, reject=1900, window=9000)
    played.turn(calls(search("a"), search("b")), [[chunk("1_0", " word" * 1000)], [C]])
    assert [call.result.outcome for call in played.run.calls()] == [facts.OUTCOME_OK, facts.OUTCOME_REJECTED]


def test_a_run_out_of_turns_returns_its_best_live_chunks():
    played = Offline(max_turns=2)
    played.turn(calls(search("a")), [[A, B, C]])
    played.turn(calls(prune("1_0")))
    assert played.run.end.run_completed.cut_short == common.CUT_SHORT_TURNS
    assert results(played) == [("1_1", False), ("2_0", False)]


def test_the_fold_refuses_an_unknown_fact_a_second_result_and_anything_after_the_end():
    played = Offline()
    played.turn(calls(search("a")), [[A]])
    with pytest.raises(FoldError, match="does not know"):
        apply(played.run, Event())
    with pytest.raises(FoldError, match="has a result"):
        fold([*played.events[:-1], played.events[-2]])
    played.turn(answer("1_0"))
    with pytest.raises(FoldError, match="follows the end"):
        apply(played.run, Event(run_resumed=facts.RunResumed()))


IDS = st.sampled_from([f"{document}_{index}" for document in range(1, 5) for index in range(3)])
PRUNES = st.lists(IDS | st.sampled_from("1234"), max_size=3).map(lambda ids: prune(*ids))
USES = st.sampled_from([search("s"), grep("g"), read("1")]) | PRUNES
TURNS = st.lists(st.lists(st.tuples(USES, st.lists(IDS, unique=True)), min_size=1, max_size=3), max_size=5)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(TURNS)
def test_records_alone_give_the_structure_and_tombstones_hide_their_chunks(turns):
    played = Offline()
    for turn in turns:
        found = [[chunk(id_, f"<{id_}>") for id_ in ids] for _, ids in turn]
        played.turn(calls(*(use for use, _ in turn)), found)

    prompt = tokens.decode(played.prompts[-1])
    assert {id_ for id_ in played.run.seen if f"<{id_}>" not in prompt} == set(played.run.pruned)
    searched = [id_ for call in played.run.calls() if call.name == "search_corpus" for id_ in call.shown]
    assert len(searched) == len(set(searched))

    records = [Event.FromString(event.SerializeToString()) for event in played.events]
    for record in records:
        fact = getattr(record, record.WhichOneof("fact"))
        if "content" in fact.DESCRIPTOR.fields_by_name:
            fact.ClearField("content")
    bare = fold(records)
    assert (list(bare.seen), bare.pruned) == (list(played.run.seen), played.run.pruned)
    assert [(c.id, c.tool, c.shown, c.gone) for c in bare.calls()] == [
        (c.id, c.tool, c.shown, c.gone) for c in played.run.calls()
    ]


def test_an_answer_of_unseen_ids_is_questioned_once_and_then_dropped():
    played = Offline()
    played.turn(calls(search("a")), [[A]])
    played.turn(answer("9_9"))
    assert played.run.end is None
    played.turn(answer("9_9"))
    assert (results(played), played.run.end.run_completed.content.dropped_ids) == ([], ["9_9"])
