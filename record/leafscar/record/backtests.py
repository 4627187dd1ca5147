"""A backtest's figures. They follow from records alone, so they can be worked out again after any erasure.

These rules are part of the format: a change needs a new field.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from statistics import fmean

from leafscar.harness.answers import usage_of
from leafscar.harness.state import Run
from leafscar.record import feedback
from leafscar.record.intervals import normal_margin, wilson_interval
from leafscar.v1.backtest_facts_pb2 import BacktestFinished, BacktestStarted, Case, Estimate, Figure, Score
from leafscar.v1.common_pb2 import ASSESSMENT_WRONG, RATING_DOWN
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run as Summary

PERSISTENCE = 0.9
"""Of rank-biased overlap. The first ten ranks then carry 86% of the weight."""

Measure = Callable[[Case, Score], float]

_SHARES: dict[str, Measure] = {
    "overlap": lambda _, score: score.overlap,
    "weak": lambda _, score: score.weak,
    "turnedWeak": lambda case, score: score.weak and not case.recorded.weak,
    "noLongerWeak": lambda case, score: case.recorded.weak and not (score.weak or score.failed),
    "failed": lambda _, score: score.failed,
}
_MEANS: dict[str, Measure] = {
    "turns": lambda _, score: score.turns,
    "prunes": lambda _, score: score.prunes,
    "tokens": lambda _, score: score.tokens,
    "seconds": lambda _, score: score.milliseconds / 1000,
}


def cited_in(answers: Iterable[Event], received: Sequence[Event]) -> list[str]:
    """The run's own passages that an answer cited, unless that answer was rated down or reviewed as wrong."""
    summary, answers = Summary(), list(answers)
    feedback.add_to(summary, answers, received)
    ratings = {each.answer: each.rating for each in summary.feedback}
    sound = (
        event.answer_recorded
        for event, answer in zip(answers, summary.answers, strict=True)
        if ratings.get(answer.number) != RATING_DOWN and answer.review.assessment != ASSESSMENT_WRONG
    )
    return sorted(
        {each.chunk for answer in sound for each in answer.citations if each.chunk and not each.run}
    )


def results_of(run: Run) -> list[str]:
    return [chunk.id for chunk in run.results]


def lost_by(run: Run, cited: Iterable[str]) -> list[str]:
    """A result stands for its copies too."""
    returned = {id_ for chunk in run.results for id_ in (chunk.id, *chunk.copies)}
    return [id_ for id_ in cited if id_ not in returned]


def score(runs: Sequence[Run], recorded: Run, cited: Collection[str]) -> Score:
    """`runs` are one that has ended, and then its rollouts."""
    run, usage = runs[0], usage_of(*runs)
    assert run.end
    has_failed = not run.end.HasField("run_completed")
    return Score(
        run=run.name,
        kept=len(cited) - len(lost_by(run, cited)),
        overlap=0 if has_failed else rank_biased_overlap(results_of(recorded), results_of(run)),
        weak=run.end.run_completed.weak,
        failed=has_failed,
        turns=sum(len(each.turns) for each in runs),
        prunes=sum(len(each.pruned) for each in runs),
        tokens=usage.input_tokens + usage.output_tokens,
        milliseconds=max(run.end.time.ToMilliseconds() - run.start.time.ToMilliseconds(), 0),
    )


def rank_biased_overlap(one: Sequence[str], other: Sequence[str]) -> float:
    """The extrapolated form of Webber, Moffat and Zobel (2010). A rank that only one list fills is a disagreement."""
    if not (longest := max(len(one), len(other))):
        return 1
    agreements = [len({*one[:depth]} & {*other[:depth]}) / depth for depth in range(1, longest + 1)]
    seen = sum((1 - PERSISTENCE) * PERSISTENCE**at * each for at, each in enumerate(agreements))
    return round(seen + agreements[-1] * PERSISTENCE**longest, 9)


def finished(started: BacktestStarted, cases: Sequence[Case], tokens: int) -> BacktestFinished:
    result = BacktestFinished(backtest=started.backtest, cases=cases, tokens=tokens)
    if compared := [case for case in cases if not case.skipped]:
        result.figures.extend(_figures(compared))
    if started.HasField("fail_under"):  # The first figure is `citedKept` or, if nothing was cited, `overlap`.
        result.passed = (
            is_enough(len(compared), len(cases)) and result.figures[0].tried.value >= started.fail_under
        )
    return result


def is_enough(compared: int, drawn: int) -> bool:
    """A gate is not passed on what is left of a sample when most of it could not be run."""
    return 2 * compared >= drawn > 0


def worst_first(cases: Iterable[Case]) -> list[Case]:
    """The cases that came out differently."""

    def harm(case: Case) -> tuple[float, ...]:
        tried, lost = case.tried, len(case.cited) - case.tried.kept
        return (
            lost / max(len(case.cited), 1),
            lost,
            tried.failed,
            tried.weak != case.recorded.weak,
            1 - tried.overlap,
        )

    return sorted((case for case in cases if not case.skipped and any(harm(case))), key=harm, reverse=True)


def _figures(cases: Sequence[Case]) -> Iterator[Figure]:
    if citing := [case for case in cases if case.cited]:
        each = fmean(len(case.cited) for case in citing)
        yield _figure("citedKept", citing, lambda _, score: score.kept / each, _share)
    yield from (_figure(name, cases, measure, _share) for name, measure in _SHARES.items())
    yield from (_figure(name, cases, measure, _mean) for name, measure in _MEANS.items())


def _figure(
    name: str, cases: Sequence[Case], measure: Measure, estimate: Callable[[Sequence[float]], Estimate]
) -> Figure:
    recorded, present, tried = (
        [float(measure(case, getattr(case, side))) for case in cases]
        for side in ("recorded", "present", "tried")
    )
    figure = Figure(name=name, recorded=estimate(recorded), present=estimate(present), tried=estimate(tried))
    if cases[0].present.run != cases[0].tried.run:
        changes = [after - before for before, after in zip(present, tried, strict=True)]
        mean, whole = fmean(changes), recorded if name == "citedKept" else [1.0] * len(cases)
        residuals = [change - mean * weight for change, weight in zip(changes, whole, strict=True)]
        figure.change.CopyFrom(_around(mean, normal_margin(residuals)))
    return figure


def _share(values: Sequence[float]) -> Estimate:
    """Each search is one trial, because its passages stand or fall together."""
    share = round(fmean(values), 9)
    low, high = wilson_interval(share * len(values), len(values))
    return Estimate(value=share, low=round(low, 9), high=round(high, 9))


def _mean(values: Sequence[float]) -> Estimate:
    estimate = _around(fmean(values), normal_margin(values))
    estimate.low = max(estimate.low, 0)
    return estimate


def _around(mean: float, margin: float) -> Estimate:
    """Rounded, so that every machine gets the same."""
    return Estimate(value=round(mean, 9), low=round(mean - margin, 9), high=round(mean + margin, 9))
