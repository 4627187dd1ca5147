import random

import pytest

from leafscar.record.backtests import finished, rank_biased_overlap, worst_first
from leafscar.v1.backtest_facts_pb2 import SKIPPED_ERASED, BacktestStarted, Case, Score


def by_the_paper(short, long, p=0.9):
    """Equation 32, term by term."""
    s, n = len(short), len(long)
    x = {d: len(set(short[:d]) & set(long[:d])) for d in range(1, n + 1)}
    seen = sum(x[d] / d * p**d for d in x) + sum(x[s] * (d - s) / (s * d) * p**d for d in range(s + 1, n + 1))
    return (1 - p) / p * seen + ((x[n] - x[s]) / n + x[s] / s) * p**n


def test_rank_biased_overlap_is_the_published_measure_for_lists_of_any_lengths():
    chance = random.Random(1)
    for _ in range(300):
        short, long = sorted((chance.sample("abcdefghijkl", chance.randint(1, 10)) for _ in "12"), key=len)
        assert rank_biased_overlap(short, long) == rank_biased_overlap(long, short)
        assert rank_biased_overlap(short, long) == pytest.approx(by_the_paper(short, long))
        assert (rank_biased_overlap(long, long), rank_biased_overlap(long, ["z"])) == (1, 0)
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
    assert not finished(BacktestStarted(), [case(1, 0)], 0).HasField("passed")


def test_the_worst_cases_lose_most_of_what_was_cited():
    cases = [case(1, 1), case(0, 0, 0.2), case(4, 2), case(1, 0), case(2, 0)]
    assert worst_first(cases) == cases[:0:-1]
