"""A backtest in words, for its page and for the command line."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from leafscar.record.backtests import is_enough
from leafscar.v1 import backtest_facts_pb2 as facts
from leafscar.v1.backtest_pb2 import Backtest, GetBacktestResponse

_SHARES = {
    "citedKept": "Cited passages kept",
    "overlap": "Overlap of the rankings",
    "weak": "Weak evidence",
    "turnedWeak": "Became weak",
    "noLongerWeak": "No longer weak",
    "failed": "Failed",
}
_MEANS = {
    "turns": ("Turns", 1),
    "prunes": ("Passages pruned", 1),
    "tokens": ("Tokens", 0),
    "seconds": ("Seconds", 2),
}
_RELATIVE = ("citedKept", "overlap", "turnedWeak", "noLongerWeak", "failed")
"""For the recorded searches themselves, these say nothing."""
WHY_SKIPPED = {
    facts.SKIPPED_NOT_COMPLETED: "it had not completed",
    facts.SKIPPED_ERASED: "its text or its user's name has been erased",
    facts.SKIPPED_CLOSED_TO_ITS_USER: "a document that it used has since been closed to its user",
    facts.SKIPPED_CLOSED_TO_THE_TESTER: "the tester lacks the role on another of its corpora",
    facts.SKIPPED_CORPUS_DELETED: "one of its corpora has been deleted",
    facts.SKIPPED_RECHUNKED: "a document that it returned has since been cut into other chunks",
    facts.SKIPPED_DRIVEN_BY_ITS_CALLER: "the app's own agent drove it, and no policy was named",
    facts.SKIPPED_OUT_OF_TOKENS: "the cap on tokens had been reached",
    facts.SKIPPED_BROKEN: "its record does not verify",
}


class Cell(NamedTuple):
    value: str = ""
    interval: str = ""


def is_a_change(backtest: Backtest) -> bool:
    return bool(backtest.policy or backtest.candidate)


def headings(backtest: Backtest) -> list[str]:
    return [
        "Measure",
        "As recorded",
        "Present set-up",
        *(("Tried", "Change") if is_a_change(backtest) else ()),
    ]


def rows(backtest: Backtest) -> Iterator[tuple[str, list[Cell]]]:
    for figure in backtest.figures:
        label, places = _MEANS.get(figure.name) or (_SHARES[figure.name], 1)
        scale, unit = (100, "%") if figure.name in _SHARES else (1, "")
        cells = [
            _cell(each, scale, f",.{places}f", unit)
            for each in (figure.recorded, figure.present, figure.tried)
        ]
        cells.append(_cell(figure.change, scale, f"+z,.{places}f", unit and " points"))
        cells[0] = Cell() if figure.name in _RELATIVE else cells[0]
        yield label, cells[: len(headings(backtest)) - 1]


def what_was_tried(backtest: Backtest) -> str:
    parts = [f"the policy {backtest.policy}"] if backtest.policy else []
    parts += (
        f"{each.part} {each.after or 'none'} in place of {each.before or 'none'}"
        for each in backtest.differences
    )
    if backtest.candidate and not backtest.differences:
        parts.append("the candidate, whose models have the same names")
    return "; ".join(parts) or "the present set-up, against the record"


def verdict(backtest: Backtest) -> str:
    if not backtest.HasField("end_time"):
        return "It has not finished."
    if backtest.HasField("cited_kept"):
        kept = round(backtest.cited_kept * backtest.cited)
        found = f"It kept {kept:,} of {backtest.cited:,} cited passages, or {backtest.cited_kept:.1%}."
    elif backtest.runs:
        found = f"With no cited passage to go by, its rankings overlap the recorded ones by {backtest.overlap:.1%}."
    else:
        found = "No search could be run again."
    if 0 < backtest.runs < backtest.drawn:
        too_few = "" if is_enough(backtest.runs, backtest.drawn) else ", which is too few"
        found = f"{found} It could run {backtest.runs:,} of {backtest.drawn:,} searches again{too_few}."
    if not backtest.HasField("passed"):
        return found
    return f"{'Passed' if backtest.passed else 'Failed'} the gate of {100 * backtest.fail_under:g}%. {found}"


def context_of(report: GetBacktestResponse) -> dict[str, Any]:
    """What `backtest.html` needs."""
    backtest = report.backtest
    return {
        "report": report,
        "backtest": backtest,
        "tried": what_was_tried(backtest),
        "verdict": verdict(backtest),
        "headings": headings(backtest),
        "rows": list(rows(backtest)),
        "why_skipped": WHY_SKIPPED,
    }


def _cell(estimate: facts.Estimate, scale: int, form: str, unit: str) -> Cell:
    value, low, high = (format(scale * each, form) for each in (estimate.value, estimate.low, estimate.high))
    return Cell(value + unit, f"{low} to {high}" if low != high else "")
