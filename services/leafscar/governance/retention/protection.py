"""Reads what keeps things from being erased: legal holds, and the retention period."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, any_, literal, select

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.governance import selection
from leafscar.governance.retention.holds import scope_of, stream_of
from leafscar.governance.retention.plan import WHOLE_CORPUS, Extent, Protection
from leafscar.ledger import Ledger
from leafscar.ledger.conversations import earlier_runs
from leafscar.ledger.postgres import Connection, compiled, int_array, rows
from leafscar.ledger.projections import tables
from leafscar.record.format import Broken, name_of

_HOLDS = "SELECT id, document_key, run, seq, scoped, with_runs FROM holds WHERE corpus = %s"
_HOLD_GONE = """SELECT seq FROM hold_history h
                WHERE corpus = %s AND released_seq IS NULL AND NOT EXISTS (SELECT FROM holds WHERE id = h.id)"""
_OUTDATED = "SELECT document_key FROM versions WHERE corpus = %s AND outdated AND NOT erased"
_YOUNG = """
    SELECT ARRAY(SELECT d.version FROM versions d JOIN corpora ON id = corpus
                 WHERE d.version = ANY (%(versions)s::int[]) AND retention_days > 0
                 AND d.created + make_interval(hours => 24 * retention_days) > %(time)s),
           ARRAY(SELECT name FROM runs WHERE name = ANY (%(runs)s::text[]) AND kept_until(runs) > %(time)s)"""
_GOVERNING = f"""
    SELECT {catalog.COLUMNS} FROM corpora WHERE id <> %s AND id IN (
        SELECT unnest(corpus || other_corpora) FROM runs WHERE name = ANY (%s::text[]) AND other_corpora IS NOT NULL)"""


async def others_governing(connection: Connection, corpus: Corpus, extents: Sequence[Extent]) -> list[Corpus]:
    """The other corpora whose holds and retention periods cover any of the affected runs."""
    return [Corpus(*row) for row in await rows(connection, _GOVERNING, (corpus.id, _runs_in(extents)))]


async def protection_of(
    ledger: Ledger, connection: Connection, corpus: Corpus, extents: Sequence[Extent], time: datetime
) -> Protection:
    """Selectors are evaluated now, so a hold also covers what was added after it."""
    runs, holds = _runs_in(extents), defaultdict[str, list[str]](list)
    for each in (corpus, *await others_governing(connection, corpus, extents)):
        for (seq,) in await rows(connection, _HOLD_GONE, (each.id,)):
            raise Broken(
                stream_of(each), seq, "its hold is missing from the table of holds. Run `leafscar rebuild`"
            )
        cover = _HoldCoverage(ledger, connection, each, runs, is_own=each is corpus)
        for hold, *terms in await rows(connection, _HOLDS, (each.id,)):
            async for held in cover.of(*terms):
                holds[held].append(hold)
    versions = int_array(version for each in extents for version in each.versions)
    [young] = await rows(connection, _YOUNG, {"versions": versions, "runs": runs, "time": time})
    return Protection(holds, {each for kind in young for each in kind})


def _runs_in(extents: Sequence[Extent]) -> list[str]:
    return list({run for each in extents for run in (*each.runs, *each.relying)})


@dataclass(frozen=True)
class _HoldCoverage:
    ledger: Ledger
    connection: Connection
    corpus: Corpus
    runs: list[str]
    """The runs that the erasure would affect."""
    is_own: bool
    """Whether the erasure is in this corpus. If not, the corpus only shares some of those runs."""

    async def of(
        self, key: str | None, run: str | None, seq: int, scoped: bool, with_runs: bool
    ) -> AsyncIterator[str]:
        """The document keys, runs and notes that one hold covers."""
        keys, others = {key} if key else set(), [run] if run else []
        if scoped:
            scope = await scope_of(self.ledger, self.connection, self.corpus, seq)
            others.append(name_of(stream_of(self.corpus), seq - 1))
            if scope.HasField("documents"):
                keys = await selection.document_keys(
                    self.ledger, self.connection, self.corpus, scope.documents
                )
            if scope.documents.filters:
                keys |= {key for (key,) in await rows(self.connection, _OUTDATED, (self.corpus.id,))}
            if scope.HasField("runs"):
                others += await self._those(
                    self.runs, *selection.run_conditions(self.ledger, self.corpus, scope.runs)
                )
        elif not (key or run):
            others += (
                [WHOLE_CORPUS]
                if self.is_own
                else await self._those(self.runs, tables.governed_by(self.corpus.id))
            )
        if with_runs:
            others += await self._that_may_quote(keys)
        for held in (*keys, *others):
            yield held

    async def _that_may_quote(self, keys: set[str]) -> list[str]:
        """The runs that were shown any of the documents, and those that follow such a run."""
        earlier = await earlier_runs(self.connection, self.runs)
        is_held = tables.versions.c.document_key == any_(literal(list(keys), tables.TEXTS))
        were_shown = selection.were_shown(select(tables.versions.c.version).where(is_held))
        saw = set(await self._those([*{*self.runs}.union(*earlier.values())], were_shown))
        return [run for run in self.runs if not saw.isdisjoint([run, *earlier[run]])]

    async def _those(self, runs: list[str], *conditions: ColumnElement[bool]) -> list[str]:
        in_question = tables.runs.c.name == any_(literal(runs, tables.TEXTS))
        query = select(tables.runs.c.name).where(in_question, *conditions)
        return [name for (name,) in await rows(self.connection, *compiled(query))]
