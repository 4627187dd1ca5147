"""Finds prunes that look wrong, with no labels and from the record alone."""

from collections.abc import Collection

from leafscar.harness.state import Run
from leafscar.v1.run_facts_pb2 import Suspect

_HIGH_RANK = 3


def find_suspects(run: Run, returned: Collection[str]) -> list[Suspect]:
    """Tombstoned chunks that a later search ranked high, the most suspect first."""
    scores: dict[str, float] = {}
    for turn in run.turns:
        for echo in (echo for call in turn.calls if call.result for echo in call.result.echoes):
            tombstoned = run.pruned.get(echo.chunk, turn.number + 1) <= turn.number
            if tombstoned and echo.rank <= _HIGH_RANK and echo.chunk not in returned:
                scores[echo.chunk] = scores.get(echo.chunk, 0) + 1 / echo.rank
    return [Suspect(chunk=id_, score=scores[id_]) for id_ in sorted(scores, key=lambda id_: -scores[id_])]
