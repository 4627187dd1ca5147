"""What the fold would count in many runs, summed from the table `progress` in one query."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import CTE, BigInteger, ColumnElement, bindparam, cast, func, select, true

from leafscar.ledger.postgres.database import Database
from leafscar.ledger.postgres.statements import ONE, Template
from leafscar.ledger.projections.tables import INTEGERS, TEXTS, progress, runs
from leafscar.v1.common_pb2 import Usage

_UINT32_MAX = 2**32 - 1


class Counts(NamedTuple):
    usage: Usage
    turns: int
    seen: Collection[str]
    pruned: int
    redactable: bool
    """Whether a redaction would find any text to take in the run's turns."""


async def counts_of(database: Database, last_seqs: Mapping[str, int]) -> dict[str, Counts]:
    """For each of these runs, over its sealed events up to that seq and those that it inherits."""
    found = await database.rows(*_counts(runs=list(last_seqs), seqs=list(last_seqs.values())))
    return {
        run: Counts(
            usage=Usage(input_tokens=read, output_tokens=written, cached_tokens=cached),
            turns=turns,
            seen=set((shown or "").split()),  # A grep or a read may show a chunk again.
            pruned=pruned,
            redactable=bool(redactable),
        )
        for run, read, written, cached, turns, pruned, redactable, shown in found
    }


def _parts_of_histories() -> CTE:
    """A run's history is its stream up to a seq and, for a fork, its parent's history up to where it forked."""
    arrays = bindparam("runs", type_=TEXTS), bindparam("seqs", type_=INTEGERS)
    asked = func.unnest(*arrays).table_valued("run", "seq").render_derived("asked")
    stream = asked.c.run.collate("C").label("stream")
    part = select(asked.c.run, stream, asked.c.seq).cte("parts", recursive=True)
    inherited = (
        select(runs.c.fork_of, progress.c.fork_seq)
        .join_from(runs, progress, progress.c.run == runs.c.name)
        .where(runs.c.name == part.c.stream, progress.c.seq == 1)
        .limit(ONE)
        .lateral("inherited")
    )
    return part.union(select(part.c.run, inherited).join_from(part, inherited, true()))


def _sums_over_histories() -> Template:
    parts = _parts_of_histories()
    step = (
        select(progress)
        .where(progress.c.run == parts.c.stream, progress.c.seq <= parts.c.seq)
        .order_by(progress.c.seq)  # This keeps it a look-up by index for each part.
        .lateral("step")
    )
    return Template(
        select(
            parts.c.run,
            _sum(step.c.input_tokens),
            _sum(step.c.output_tokens),
            _sum(step.c.cached_tokens),
            _sum(step.c.turns),
            _sum(step.c.pruned),
            func.bool_or(step.c.redactable),
            func.string_agg(func.array_to_string(step.c.shown, " "), " "),
        )
        .outerjoin_from(parts, step, true())
        .group_by(parts.c.run)
    )


def _sum(column: ColumnElement[Any]) -> ColumnElement[int]:
    """Kept to what the API's fields hold, so that no run's figures can fail a page."""
    return cast(func.least(func.greatest(func.sum(column), 0), _UINT32_MAX), BigInteger)


_counts = _sums_over_histories()
