from leafscar.harness.actions import call_tools, give_answer
from leafscar.harness.answers import with_rescued
from leafscar.v1.common_pb2 import Citation
from tests.support.in_memory import InMemory

CORPUS = InMemory(
    [("lease", "", "lease deposit"), ("rent", "", "lease rent")]
    + [(f"menu{n}", "", f"canteen menu{n}") for n in range(8)]
)
LEASE, RENT, LAST_MENU = "1_0", "2_0", "10_0"


def search(query):
    return call_tools("", [("search_corpus", {"query": query})])


def prune(*ids):
    return call_tools("", [("prune_chunks", {"chunk_ids": ids})])


def completed(*turns, cited, rescue=False):
    script = [*turns, give_answer("", [Citation(id=id_) for id_ in cited])]
    return CORPUS.play("q", lambda run: script[len(run.turns) - 1], rescue=rescue).end.run_completed


def suspects(*turns, cited):
    return [suspect.chunk for suspect in completed(*turns, cited=cited).suspects]


def test_a_chunk_that_a_later_search_reaches_for_is_suspect():
    start = (search("canteen"), prune(LEASE, LAST_MENU))
    assert suspects(*start, cited=["3_0"]) == []
    assert suspects(*start, search("deposit"), cited=["3_0"]) == [LEASE]


def test_a_chunk_that_outscores_the_answer_is_suspect():
    turns = (search("lease deposit"), prune(LEASE, LAST_MENU))
    assert suspects(*turns, cited=[RENT]) == [LEASE]
    assert suspects(*turns, cited=[LEASE]) == []


def test_rescue_only_adds_to_the_answer_and_marks_what_it_adds():
    turns = (search("lease deposit"), prune(LEASE))
    assert [ranked.chunk.id for ranked in completed(*turns, cited=[RENT]).results] == [RENT]
    results = completed(*turns, cited=[RENT], rescue=True).results
    assert [(r.chunk.id, r.pruned, r.rescued) for r in results] == [(RENT, False, False), (LEASE, True, True)]


def test_rescue_keeps_to_top_k_and_leaves_the_policy_its_best_half():
    assert "".join(with_rescued("abcd", "XYZ", 4)) == "abXY"
    assert "".join(with_rescued("a", "XYZ", 4)) == "aXYZ"
    assert "".join(with_rescued("a", "X", 1)) == "a"
