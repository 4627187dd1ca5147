"""What keeps a thing from being erased: legal holds, and the retention period."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, any_, literal, select

from leafscar import selection
from leafscar.corpus.catalog import Corpus
from leafscar.ledger.database import Connection, int_array, rows
from leafscar.ledger.store import Ledger
from leafscar.projections import tables
from leafscar.projections.statements import compiled
from leafscar.record.format import name_of
from leafscar.retention.holds import scope_of, stream_of
from leafscar.retention.reach import Extent

_HOLDS = "SELECT id, document_key, run, seq, scoped, with_runs FROM holds WHERE corpus = %s"
_YOUNG = """
    SELECT ARRAY(SELECT version FROM versions WHERE version = ANY (%s::int[]) AND created > cutoff),
           ARRAY(SELECT name FROM runs WHERE name = ANY (%s::text[]) AND created > cutoff)
    FROM (SELECT now() - make_interval(days => retention_days) AS cutoff
          FROM corpora WHERE id = %s AND retention_days > 0) AS period"""


class Obstacle(NamedTuple):
    holds: Sequence[str] = ()
    within_retention: bool = False

    @classmethod
    def of_all(cls, obstacles: Collection["Obstacle"]) -> "Obstacle":
        holds = sorted({hold for each in obstacles for hold in each.holds})
        return cls(holds, any(each.within_retention for each in obstacles))

    @property
    def cause(self) -> str:
        """Empty where nothing is in the way."""
        causes = [f"legal hold {hold} covers it" for hold in self.holds]
        if self.within_retention:
            causes.append("it, or a run that saw it, is within the retention period")
        return "; ".join(causes)


async def obstacles_to(
    ledger: Ledger, connection: Connection, corpus: Corpus, extents: Sequence[Extent]
) -> list[Obstacle]:
    """In the same order. Selectors are tried now, which is how a hold covers what came after it."""
    runs = list({run for each in extents for run in (*each.runs, *each.nameless)})
    versions = int_array(version for each in extents for version in each.versions)
    young = {
        each
        for row in await rows(connection, _YOUNG, (versions, runs, corpus.id))
        for kind in row
        for each in kind
    }
    cover = _Cover(ledger, connection, corpus, runs)
    for hold in await rows(connection, _HOLDS, (corpus.id,)):
        await cover.add(*hold)
    return [
        Obstacle(cover.of(each), not young.isdisjoint((*each.versions, *each.runs, *each.nameless)))
        for each in extents
    ]


class _Cover:
    """The holds on each document key and note, and on those runs that are in question."""

    def __init__(self, ledger: Ledger, connection: Connection, corpus: Corpus, runs: list[str]) -> None:
        self._ledger, self._connection, self._corpus, self._runs = ledger, connection, corpus, runs
        self._held: defaultdict[str, list[str]] = defaultdict(list)
        self._guarded: defaultdict[str, list[str]] = defaultdict(list)
        """Runs that saw a held document. That does not protect what else they saw."""

    async def add(
        self, hold: str, key: str | None, run: str | None, seq: int, scoped: bool, with_runs: bool
    ) -> None:
        keys, others = {key} if key else set(), [run] if run else []
        if scoped:
            keys, selected = await self._selected(seq)
            others = [name_of(stream_of(self._corpus), seq - 1), *selected]
        elif not (key or run):
            others = [self._corpus.id]
        for each in (*keys, *others):
            self._held[each].append(hold)
        if with_runs:
            is_held = tables.versions.c.document_key == any_(literal(list(keys), tables.TEXTS))
            for name in await self._those(
                selection.were_shown(select(tables.versions.c.version).where(is_held))
            ):
                self._guarded[name].append(hold)

    def of(self, extent: Extent) -> list[str]:
        held = self._corpus.id, extent.document_key, *extent.runs, *extent.nameless, *extent.notes
        is_aimed_at_runs = extent.subject.whole or not extent.subject.version
        guarded = (*extent.runs, *extent.nameless) if is_aimed_at_runs else ()
        return sorted({*_on(self._held, held), *_on(self._guarded, guarded)})

    async def _selected(self, seq: int) -> tuple[set[str], list[str]]:
        scope, keys, runs = await scope_of(self._ledger, self._connection, self._corpus, seq), set(), []
        if scope.HasField("documents"):
            keys = await selection.document_keys(
                self._ledger, self._connection, self._corpus, scope.documents
            )
        if scope.HasField("runs"):
            runs = await self._those(*selection.run_conditions(self._ledger, self._corpus, scope.runs))
        return keys, runs

    async def _those(self, *conditions: ColumnElement[bool]) -> list[str]:
        """Of the runs in question."""
        in_question = tables.runs.c.name == any_(literal(self._runs, tables.TEXTS))
        query = select(tables.runs.c.name).where(in_question, *conditions)
        return [name for (name,) in await rows(self._connection, *compiled(query))]


def _on(holds: dict[str, list[str]], things: Iterable[str]) -> Iterable[str]:
    return (hold for thing in things for hold in holds.get(thing, ()))
