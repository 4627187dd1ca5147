"""How good a set of runs was. Labels are on documents, so a chunk counts as its document."""

import math
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from leafscar.evaluation.beir import Query
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import ModelResponded
from leafscar.v1.search_pb2 import Result, Run


@dataclass(frozen=True)
class Attempt:
    """What one run did, as the document of each chunk."""

    query: Query
    returned: Sequence[str]
    seen: Sequence[str] = ()
    pruned: Sequence[str] = ()
    turns: Sequence[ModelResponded] = ()

    @classmethod
    def of(cls, query: Query, events: Sequence[Event], run: Run) -> Self:
        """From a run and the events that it streamed, those of its rollouts included."""
        seen = {c.id: c.passage.document for event in events for c in event.tool_call_finished.shown}
        pruned = [
            seen[id_]
            for event in events
            for id_ in (*event.chunks_pruned.chunks, *event.chunks_pruned.still_read)
        ]
        turns = [event.model_responded for event in events if event.HasField("model_responded")]
        return cls(
            query,
            [labelled_copy(result, query.gains) for result in run.results],
            list(seen.values()),
            pruned,
            turns,
        )

    @property
    def ranking(self) -> list[str]:
        return list(dict.fromkeys(self.returned))


@dataclass(frozen=True)
class Measure:
    """A mean over `size` queries, turns or prunes."""

    mean: float
    standard_error: float
    size: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        spread = statistics.stdev(values) if len(values) > 1 else 0
        return cls(statistics.fmean(values), spread / math.sqrt(len(values)), len(values))


def labelled_copy(result: Result, labelled: Collection[str]) -> str:
    """A result stands for its copies, of which only one may have been labelled."""
    return next((id_ for id_ in (result.document_id, *result.copies) if id_ in labelled), result.document_id)


def recall(documents: Iterable[str], relevant: Collection[str]) -> float:
    return len(set(documents).intersection(relevant)) / len(relevant)


def f1(documents: Collection[str], relevant: Collection[str]) -> float:
    return 2 * len(set(documents).intersection(relevant)) / (len(documents) + len(relevant))


def ndcg(ranking: Sequence[str], query: Query, depth: int = 10) -> float:
    """With linear gains, as in trec_eval. Unjudged documents drop out where the set tells them apart."""

    def discounted(gains: Sequence[int]) -> float:
        return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:depth], 1))

    kept = [document for document in ranking if query.judged is None or document in query.judged]
    ideal = discounted(sorted(query.gains.values(), reverse=True))
    return discounted([query.gains.get(document, 0) for document in kept]) / ideal


def summarize(attempts: Sequence[Attempt]) -> dict[str, Measure]:
    """Every measure that these runs define. Prune accuracy is absent where nothing was pruned."""
    judged_only = any(attempt.query.judged is not None for attempt in attempts)
    samples = {
        **{f"recall@{k}": [recall(a.ranking[:k], a.query.gains) for a in attempts] for k in (2, 5, 10)},
        "nDCG@10" + (" (judged only)" if judged_only else ""): [ndcg(a.ranking, a.query) for a in attempts],
        "trajectory recall": [recall(a.seen, a.query.gains) for a in attempts],
        "output recall": [recall(a.ranking, a.query.gains) for a in attempts],
        "F1": [f1(a.ranking, a.query.gains) for a in attempts],
        "prune accuracy": [float(document not in a.query.gains) for a in attempts for document in a.pruned],
    }
    return {name: Measure.of(values) for name, values in samples.items() if values}


def conduct(attempts: Sequence[Attempt]) -> dict[str, Measure]:
    """Measures of the model's behaviour. Cache hits are a share of each prompt's tokens."""
    turns = [turn for attempt in attempts for turn in attempt.turns]
    samples = {
        "turns": [float(len(attempt.turns)) for attempt in attempts if attempt.turns],
        "calls a turn": [float(len(turn.tools)) for turn in turns if turn.tools],
        "turns repaired": [float(bool(turn.repairs)) for turn in turns],
        "turns unusable": [float(bool(turn.fault)) for turn in turns],
        "cache hits": [
            turn.usage.cached_tokens / turn.usage.input_tokens for turn in turns if turn.usage.input_tokens
        ],
    }
    return {name: Measure.of(values) for name, values in samples.items() if values}


def trec_lines(attempts: Iterable[Attempt], tag: str) -> Iterator[str]:
    """A TREC run. Scorers sort by the score and ignore the rank, so the score falls with each rank."""
    for attempt in attempts:
        for rank, document in enumerate(attempt.ranking, 1):
            yield f"{_field(attempt.query.id)} Q0 {_field(document)} {rank} {1 / rank:.6f} {_field(tag)}\n"


def _field(text: str) -> str:
    """The format has no quoting, so white space in an id is percent-encoded."""
    return "".join(quote(character) if character.isspace() else character for character in text)
