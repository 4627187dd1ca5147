import random

import pytest

from leafscar.record.backtests import finished, rank_biased_overlap, worst_first
from leafscar.v1.backtest_facts_pb2 import SKIPPED_ERASED, BacktestStarted, Case, Score


def by_the_paper(one, other, p=0.9):
    """Equation 23, term by term."""
    x = {d: len(set(one[:d]) & set(other[:d])) for d in range(1, len(one) + 1)}
    return x[len(one)] / len(one) * p ** len(one) + (1 - p) / p * sum(x[d] / d * p**d for d in x)


def test_rank_biased_overlap_is_the_published_measure_and_a_shorter_list_loses():
    chance = random.Random(1)
    for _ in range(300):
        length = chance.randint(2, 10)
        one, other = (chance.sample("abcdefghijkl", length) for _ in "12")
        assert rank_biased_overlap(one, other) == rank_biased_overlap(other, one)
        assert rank_biased_overlap(one, other) == pytest.approx(by_the_paper(one, other))
        assert rank_biased_overlap(one, one) == 1 > rank_biased_overlap(one, one[:-1]) > 0
    assert (rank_biased_overlap([], []), rank_biased_overlap([], ["a"])) == (1, 0)


def case(cited, kept, overlap=1.0):
    whole = Score(run="recorded", kept=cited, overlap=1)
    tried = Score(run="tried", kept=kept, overlap=overlap)
    return Case(
        cited=map(str, range(cited)), recorded=whole, present=Score(run="present", kept=cited), tried=tried
    )


def test_the_gate_counts_passages_or_else_overlap_and_fails_on_no_evidence():
    gate = BacktestStarted(fail_under=0.75)
    result = finished(gate, [case(3, 3), case(1, 0), case(0, 0, 0.1), Case(skipped=SKIPPED_ERASED)], 0)
    kept = result.figures[0]
    assert (result.passed, kept.name, kept.tried.value, kept.change.value) == (True, "citedKept", 0.75, -0.25)
    assert kept.tried.low < 0.3 and kept.present.low < 0.5  # Two searches show little.
    assert [finished(gate, [case(0, 0, overlap)], 0).passed for overlap in (0.7, 0.8)] == [False, True]
    assert finished(BacktestStarted(fail_under=0), [Case(skipped=SKIPPED_ERASED)], 0).passed is False
    assert not finished(gate, [case(1, 1), *[Case(skipped=SKIPPED_ERASED)] * 2], 0).passed
    assert not finished(BacktestStarted(), [case(1, 0)], 0).HasField("passed")


def test_the_worst_cases_lose_most_of_what_was_cited():
    cases = [case(1, 1), case(0, 0, 0.2), case(4, 2), case(1, 0), case(2, 0)]
    assert worst_first(cases) == cases[:0:-1]
