"""Finds prunes that look wrong, with no labels and from the record alone.

Deduplication hides a chunk from later searches, but each search records where the chunk would have ranked. A chunk that
the run's own queries keep ranking high is probably one that it needed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice
from statistics import median

from leafscar.harness.state import Run
from leafscar.harness.tools import SEARCH_HITS
from leafscar.v1.run_facts_pb2 import TOOL_SEARCH_CORPUS, Echo, Suspect

STRONG = 1.0
"""The lowest score of a strong suspect. It equals first place in one search."""
_HIGH_RANK = 3


def find_suspects(run: Run, returned: Collection[str]) -> list[Suspect]:
    """Tombstoned chunks that a later search ranked high, or that outscore half of what was returned.

    A chunk's score is the sum of its reciprocal ranks in all the run's searches. The highest comes first.
    """
    if not run.pruned:
        return []
    scores: dict[str, float] = defaultdict(float)
    missed = set()
    for turn in run.turns:
        for result in (call.result for call in turn.calls if call.result and call.tool == TOOL_SEARCH_CORPUS):
            for rank, chunk_id in enumerate(full_ranking(result.candidates, result.echoes, SEARCH_HITS), 1):
                scores[chunk_id] += 1 / rank
                # Within one turn, a search that showed the chunk came before the prune.
                later = run.pruned.get(chunk_id, turn.number + 1) <= turn.number
                if later and rank <= _HIGH_RANK and chunk_id not in result.candidates:
                    missed.add(chunk_id)
    # Chunks that only grep or a read found have no score, and must not make the threshold trivial.
    bar = max(1 / _HIGH_RANK, median([scores[chunk_id] for chunk_id in returned] or [0]))
    suspects = [id_ for id_ in run.pruned if id_ not in returned and (id_ in missed or scores[id_] > bar)]
    return [Suspect(chunk=id_, score=scores[id_]) for id_ in sorted(suspects, key=lambda id_: -scores[id_])]


def full_ranking(candidates: Iterable[str], echoes: Iterable[Echo], most: int | None = None) -> list[str]:
    """A search's ranking, or the `most` best of it, as it would have been with no deduplication."""
    ranking = list(islice(candidates, most))
    for echo in sorted(echoes, key=lambda echo: echo.rank):
        ranking.insert(echo.rank - 1, echo.chunk)
    return list(dict.fromkeys(ranking))[:most]
