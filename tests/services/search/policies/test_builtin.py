import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.cli.sample import EVIDENCE, FOLDER, QUESTION
from leafscar.harness.tools import Search, intent
from leafscar.readers import read_paths
from leafscar.search.policies.builtin.policy import decide
from leafscar.search.policies.builtin.words import names_in, rarity
from leafscar.v1.run_facts_pb2 import OUTCOME_OK
from tests.support.in_memory import InMemory

SAMPLE = [(document.id, document.title, document.text) for document in read_paths([FOLDER])]


def documents(run):
    return [ranked.chunk.passage.document for ranked in run.end.run_completed.results]


def test_it_follows_a_chain_of_three_prunes_and_says_why():
    run = InMemory(SAMPLE).play(QUESTION, decide)
    assert not set(EVIDENCE) <= {run.seen[id_].passage.document for id_ in next(run.calls()).shown}
    assert set(EVIDENCE) <= set(documents(run)[:5])
    assert run.pruned
    assert not any(ranked.pruned for ranked in run.end.run_completed.results)
    assert "Kestrel" in run.turns[1].response.content.reasoning
    why = dict(zip(documents(run), run.end.run_completed.content.justifications, strict=True))
    assert "by Ondrey Systems" in why[EVIDENCE[2]]


def test_it_needs_neither_titles_nor_capitals():
    texts = ["the lease was signed with vorlanta.", "vorlanta has its seat in ghent."]
    texts += [f"where the tenant of lease {n} lives is private." for n in range(30)]
    run = InMemory([(str(n), "", text) for n, text in enumerate(texts)]).play(
        "who signed the lease, and where is their seat", decide
    )
    assert set(documents(run)[:2]) == {"0", "1"}
    assert any("vorlanta" in call.arguments for call in run.calls())


def test_a_topic_is_searched_deeper():
    corpus = InMemory([(str(n), "", f"Clause {n} caps the liability of Party{n}.") for n in range(40)])
    run = corpus.play("liability caps", decide)
    assert intent(run.turns[1].calls[0]) == Search("liability caps")
    assert len(documents(run)) > 10


@pytest.mark.parametrize(
    "budget", [{}, {"max_turns": 2}, {"max_turns": 3}, {"soft": 4000, "reject": 6000, "window": 12000}]
)
def test_it_answers_within_its_budget_with_full_size_chunks(budget):
    long = [(id_, title, text + " and so on" * 140) for id_, title, text in SAMPLE]
    run = InMemory(long).play(QUESTION, decide, **budget)
    assert not run.end.run_completed.cut_short
    assert EVIDENCE[0] in documents(run)
    assert {call.result.outcome for call in run.calls()} == {OUTCOME_OK}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.text("aB .\n契É-1\0", min_size=1), max_size=6),
    st.text("aB ?契\0", min_size=1).filter(str.strip),
)
def test_any_text_ends_in_an_answer(texts, query):
    run = InMemory([(str(n), text[:3], text) for n, text in enumerate(texts)]).play(query, decide)
    assert run.turns[-1].answered
    assert len(documents(run)) == len(run.seen)


def decisions():
    return [(turn.prompt, turn.response) for turn in InMemory(SAMPLE).play(QUESTION, decide).turns]


def test_another_process_decides_alike():
    script = "from tests.services.search.policies.test_builtin import *; print(decisions())"
    other = subprocess.run([sys.executable, "-X", "utf8", "-c", script], capture_output=True, check=True)
    assert other.stdout.decode().strip() == str(decisions())


def test_names():
    text = "Payments failed at the Bank of Tokyo in INC-2041. Kestrel was blamed by J. R. Hale, for once."
    assert list(names_in(text).values()) == ["Bank of Tokyo", "INC-2041", "Kestrel", "J. R. Hale"]
    assert 0 == rarity("the") < rarity("company") < rarity("pension") < rarity("ondrey") == 1
