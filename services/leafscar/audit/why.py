"""Explains why a document, or a clause of it, is not among a run's results, whatever the document's readers."""

from dataclasses import dataclass
from datetime import UTC

from leafscar.corpus import documents
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.filters import condition_for
from leafscar.corpus.scope import predicate_for
from leafscar.corpus.text.search_term import SearchTerm
from leafscar.errors import PermissionDenied
from leafscar.governance.access.permissions import searcher_of
from leafscar.governance.access.reading import Reader
from leafscar.harness.fold import fold
from leafscar.harness.state import Run, snapshots_of, version_of
from leafscar.ledger import Ledger, passages
from leafscar.ledger.postgres import Connection, int_array, rows, value
from leafscar.record import missing
from leafscar.record.missing import Why
from leafscar.record.times import written
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.common_pb2 import Chunk

# The version in force at the run's corpus version, or else the nearest.
_THEN = """SELECT version, valid_from, valid_to, erased, created FROM versions WHERE document_key = %(key)s
           ORDER BY valid_from > %(at)s, abs(valid_from - %(at)s) LIMIT 1"""
_SEEN = "SELECT version, erased FROM versions WHERE document_key = %s AND version = ANY (%s::int[])"
# The document's readers were those of its latest version when the run began, which `as_of` does not change.
_WAS_READABLE = """
    SELECT readable(latest.own_readers, d.own_readers, %(groups)s::text[])
           AND NOT (latest.own_walls || d.own_walls) && %(groups)s::text[] FROM versions d, LATERAL (
        SELECT own_readers, own_walls FROM versions WHERE document_key = d.document_key AND NOT erased
        AND (version = d.version OR (version > d.version AND created <= %(began)s)) ORDER BY version DESC LIMIT 1
    ) latest WHERE version = %(version)s"""


@dataclass(frozen=True)
class Explainer:
    ledger: Ledger

    async def explain(self, corpus: Corpus, name: str, document_id: str, text: str, reader: Reader) -> Why:
        key = documents.document_key(self.ledger.keys, corpus, document_id)
        async with self.ledger.database.connection() as connection:
            run = fold(await self.ledger.history(connection, name))
            if not (at := snapshots_of(run.started).get(corpus.id)):
                elsewhere = f"It is in {corpus.name}, which only an earlier run of the conversation searched."
                return Why(reason=api.MISSING_NOT_THERE, explanation=elsewhere)
            if not (found := await rows(connection, _THEN, {"key": key, "at": at})):
                raise documents.not_found(corpus, document_id)
            [(version, valid_from, valid_to, erased, created)] = found
            if valid_from > at:
                added = f"It was first added on {written(created)}, after the time that the run searched."
                return Why(reason=api.MISSING_NOT_THERE, explanation=added)
            met = {} if valid_to and valid_to <= at else {version: erased}
            # A fork searches the corpus as of its own start, and also has the versions that its parent saw.
            met |= dict(await rows(connection, _SEEN, (key, int_array(set(map(version_of, run.seen))))))
            fates = []
            for version, erased in met.items():
                fates.append(await self._of_version(connection, run, version, text, reader, erased=erased))
                fates[-1].version = version
        gone = "It had been deleted or erased by the time that the run searched."
        return max(
            fates, key=lambda fate: fate.reason, default=Why(reason=api.MISSING_NOT_THERE, explanation=gone)
        )

    async def _of_version(
        self, connection: Connection, run: Run, version: int, text: str, reader: Reader, *, erased: bool
    ) -> Why:
        gone = Why(
            reason=api.MISSING_ERASED,
            explanation="The document or the run was erased, so the record no longer shows why it was left out.",
        )
        if text and erased:
            return gone
        if not (holding := await self._holding(connection, version, text, reader)) and text:
            return Why(
                reason=api.MISSING_NOT_THERE,
                explanation="The version that the run searched has no passage with those words.",
            )
        rollouts = [fold(await self.ledger.history(connection, name)) for name in run.started.rollouts]
        if why := missing.furthest(
            run, rollouts, holding.__contains__ if text else lambda id_: version_of(id_) == version
        ):
            return why
        if erased or run.start.erased:
            return gone
        return await _out_of_scope(connection, run, version) or missing.unmet([run, *rollouts])

    async def _holding(self, connection: Connection, version: int, text: str, reader: Reader) -> set[str]:
        """The ids of the passages that contain the words. If the words span two passages, both."""
        if not text:
            return set()
        if await reader.hidden(connection, [version]):
            raise PermissionDenied(
                "Only someone who may read the document can ask about its words. Leave the text out.",
                field="text",
            )
        term, holding, before = SearchTerm(text, partial=True), set(), Chunk()
        async for row in passages.of_version(connection, version):
            chunk = row.open(self.ledger.keys)
            if term.is_in(chunk.passage.text):
                holding.add(chunk.id)
            elif before.id not in holding and term.is_in(f"{before.passage.text} {chunk.passage.text}"):
                holding |= {before.id, chunk.id}
            before = chunk
        return holding


async def _out_of_scope(connection: Connection, run: Run, version: int) -> Why | None:
    content, searcher = run.started.content, await searcher_of(connection, run.start)
    asked = {"version": version, "groups": list(searcher.clearance), "began": run.start.time.ToDatetime(UTC)}
    if not await value(connection, _WAS_READABLE, asked):
        return Why(
            reason=api.MISSING_NOT_PERMITTED,
            explanation="The searcher was not among the document's readers, or was denied it.",
        )
    if run.started.deleted_left_out and await value(
        connection, "SELECT deleted FROM versions WHERE version = %s", (version,)
    ):
        return Why(
            reason=api.MISSING_NOT_PERMITTED,
            explanation="The document has been deleted. A search of an earlier time needs the audit role to find it.",
        )
    for each in content.filters:
        met, parameters = predicate_for([condition_for(each)])
        query = f"SELECT {met} FROM versions d WHERE version = %(version)s"
        if not await value(connection, query.encode(), parameters | {"version": version}):
            return Why(
                reason=api.MISSING_FILTERED_OUT,
                explanation=f"The run's filter on {each.field[:200]!r} left it out.",
            )
    return None
