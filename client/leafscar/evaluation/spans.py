"""How much of the evidence a run returned, and how soon. It counts characters, so larger chunks win nothing."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from leafscar.evaluation.measures import Measure, labelled_copy
from leafscar.evaluation.questions import Span
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.search_pb2 import Run

BUDGETS = (2000, 4000, 8000, 16000)
WRONG_WITHIN = 8000


def summarize_spans(scored: Iterable[tuple[Sequence[Span], Run]]) -> dict[str, Measure]:
    """From each question's evidence and its run."""
    figures = defaultdict[str, list[float]](list)
    for evidence, run in sorted(scored, key=lambda pair: not pair[0]):
        for name, figure in (
            _figures(evidence, run) if evidence else {"unanswerable weak": float(run.weak)}
        ).items():
            figures[name].append(figure)
    return {name: Measure.of(each) for name, each in figures.items()}


def span_recall(evidence: Sequence[Span], returned: Sequence[Span], budget: int) -> float:
    """The share of the evidence's characters that are among the first `budget` returned."""
    read = list(_first(returned, budget))
    wanted = _characters(evidence)
    return (wanted + _characters(read) - _characters([*evidence, *read])) / wanted


def wrong_share(evidence: Sequence[Span], returned: Sequence[Span]) -> float:
    """The share of the first results that are from a document with no evidence."""
    right = {span.document for span in evidence}
    return statistics.fmean([span.document not in right for span in _first(returned, WRONG_WITHIN)] or [0])


def text_of(chunks: Iterable[Chunk]) -> str:
    """A stored document, with every character at its offset. What lies between chunks is white space."""
    parts, end = [], 0
    for passage in (chunk.passage for chunk in chunks):
        parts += [" " * (passage.start - end), passage.text]
        end = passage.end
    return "".join(parts)


def _figures(evidence: Sequence[Span], run: Run) -> dict[str, float]:
    wanted = {span.document for span in evidence}
    returned = [Span(labelled_copy(result, wanted), result.start, result.end) for result in run.results]
    recalls = {f"recall@{budget}": span_recall(evidence, returned, budget) for budget in BUDGETS}
    return recalls | {"wrong": wrong_share(evidence, returned), "weak": float(run.weak)}


def _first(returned: Iterable[Span], budget: int) -> Iterator[Span]:
    """The first `budget` characters of the spans. A character that is returned twice counts twice."""
    for span in returned:
        if budget > 0:
            yield span._replace(end=min(span.end, span.start + budget))
        budget -= span.end - span.start


def _characters(spans: Iterable[Span]) -> int:
    """How many characters the spans cover, counting overlaps once."""
    count, reached = 0, dict[str, int]()
    for document, start, end in sorted(spans):
        start = max(start, reached.get(document, 0))
        reached[document] = max(start, end)
        count += reached[document] - start
    return count
