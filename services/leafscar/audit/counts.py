"""What the fold would count in many runs, summed from the table `progress` in one query."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from leafscar.ledger import Ledger
from leafscar.ledger.projections.audit import counts_in
from leafscar.v1.common_pb2 import Usage
from leafscar.v1.events_pb2 import Event

# A run's history is its stream up to a seq and, for a fork, its parent's history up to where it forked.
# LIMIT and ORDER BY keep each lateral join a look-up by index.
_COUNTS = """
    WITH RECURSIVE parts (run, stream, seq) AS (
        SELECT run, run COLLATE "C", seq FROM unnest(%s::text[], %s::int[]) AS asked (run, seq)
        UNION SELECT parts.run, fork_of, fork_seq FROM parts, LATERAL (
            SELECT fork_of, fork_seq FROM runs JOIN progress p ON (p.run, p.seq) = (name, 1)
            WHERE name = parts.stream LIMIT 1) inherited)
    SELECT parts.run, bool_or(redactable), string_agg(array_to_string(shown, ' '), ' '),
           sum(turns), sum(pruned), sum(input_tokens), sum(output_tokens), sum(cached_tokens),
           bool_or(EXISTS (SELECT FROM archived WHERE run = parts.stream))
    FROM parts LEFT JOIN LATERAL (
        SELECT * FROM progress p WHERE p.run = parts.stream AND p.seq <= parts.seq ORDER BY p.seq) step ON true
    GROUP BY parts.run"""
_SUMS = "turns", "pruned", "input_tokens", "output_tokens", "cached_tokens"


class Counts(NamedTuple):
    usage: Usage
    turns: int
    seen: Collection[str]
    pruned: int
    redactable: bool
    """Whether the run's turns have any text that a redaction would remove."""


async def counts_of(ledger: Ledger, last_seqs: Mapping[str, int]) -> dict[str, Counts]:
    """The counts of each run, over its sealed events up to the given seq and the events that it inherits."""
    counts = {}
    found = await ledger.database.rows(_COUNTS, ([*last_seqs], [*last_seqs.values()]))
    for run, redactable, shown, *sums, is_archived in found:
        if is_archived:  # It, or a run that it inherits from, has no rows there.
            redactable, shown, sums = _summed(await ledger.read_history(run), (run, last_seqs[run]))
        # Clamped to the range of the API's fields, so that no run's figures can fail a page.
        turns, pruned, read, written, cached = (min(max(int(each or 0), 0), 2**32 - 1) for each in sums)
        usage = Usage(input_tokens=read, output_tokens=written, cached_tokens=cached)
        counts[run] = Counts(usage, turns, set((shown or "").split()), pruned, bool(redactable))
    return counts


def _summed(history: Sequence[Event], last: tuple[str, int]) -> tuple[bool, str, list[int]]:
    steps = [counts_in(event) for event in history if event.stream != last[0] or event.seq <= last[1]]
    shown = " ".join(chunk for step in steps for chunk in step.get("shown", ()))
    sums = [sum(step.get(name, 0) for step in steps) for name in _SUMS]
    return any(step.get("redactable") for step in steps), shown, sums
