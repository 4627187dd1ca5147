"""Reads what keeps things from being erased: legal holds, and the retention period."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, any_, literal, select

from leafscar.corpus.catalog import Corpus
from leafscar.governance import selection
from leafscar.governance.retention.holds import scope_of, stream_of
from leafscar.governance.retention.plan import WHOLE_CORPUS, Extent, Protection
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, compiled, int_array, rows
from leafscar.ledger.projections import tables
from leafscar.record.format import Broken, name_of

_HOLDS = "SELECT id, document_key, run, seq, scoped, with_runs FROM holds WHERE corpus = %s"
_HOLD_GONE = """SELECT seq FROM hold_history h
                WHERE corpus = %s AND released_seq IS NULL AND NOT EXISTS (SELECT FROM holds WHERE id = h.id)"""
_OUTDATED = "SELECT document_key FROM versions WHERE corpus = %s AND outdated AND NOT erased"
_YOUNG = """
    SELECT ARRAY(SELECT version FROM versions WHERE version = ANY (%s::int[]) AND created > cutoff),
           ARRAY(SELECT name FROM runs WHERE name = ANY (%s::text[]) AND created > cutoff)
    FROM (SELECT %s::timestamptz - make_interval(hours => 24 * retention_days) AS cutoff
          FROM corpora WHERE id = %s AND retention_days > 0) AS period"""


async def protection_of(
    ledger: Ledger, connection: Connection, corpus: Corpus, extents: Sequence[Extent], time: datetime
) -> Protection:
    """Selectors are evaluated now, so a hold also covers what was added after it."""
    for (seq,) in await rows(connection, _HOLD_GONE, (corpus.id,)):
        raise Broken(
            stream_of(corpus), seq, "its hold is missing from the table of holds. Run `leafscar rebuild`"
        )
    runs = list({run for each in extents for run in (*each.runs, *each.relying)})
    versions = int_array(version for each in extents for version in each.versions)
    found = await rows(connection, _YOUNG, (versions, runs, time, corpus.id))
    holds, cover = defaultdict[str, list[str]](list), _HoldCoverage(ledger, connection, corpus, runs)
    for hold, *terms in await rows(connection, _HOLDS, (corpus.id,)):
        async for held in cover.of(*terms):
            holds[held].append(hold)
    return Protection(holds, {each for row in found for kind in row for each in kind})


@dataclass(frozen=True)
class _HoldCoverage:
    ledger: Ledger
    connection: Connection
    corpus: Corpus
    runs: list[str]
    """The runs that the erasure would affect."""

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
                others += await self._those(*selection.run_conditions(self.ledger, self.corpus, scope.runs))
        elif not (key or run):
            others.append(WHOLE_CORPUS)
        if with_runs:
            is_held = tables.versions.c.document_key == any_(literal(list(keys), tables.TEXTS))
            others += await self._those(
                selection.were_shown(select(tables.versions.c.version).where(is_held))
            )
        for held in (*keys, *others):
            yield held

    async def _those(self, *conditions: ColumnElement[bool]) -> list[str]:
        in_question = tables.runs.c.name == any_(literal(self.runs, tables.TEXTS))
        query = select(tables.runs.c.name).where(in_question, *conditions)
        return [name for (name,) in await rows(self.connection, *compiled(query))]
