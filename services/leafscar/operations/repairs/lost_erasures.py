"""Repeats an erasure that came after a backup, on exactly the things that it erased."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from leafscar.corpus import erased_texts
from leafscar.corpus.catalog import Corpus
from leafscar.governance.access.users import name_actors
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.plan import Extent, Order, Subject, Thing
from leafscar.governance.retention.reach import first_hashes, first_places
from leafscar.ledger import Author, Ledger, stored
from leafscar.ledger.postgres import Connection, int_array, rows
from leafscar.ledger.projections.spelling import denied_by
from leafscar.operations.repairs.lost_documents import NOBODY, deletion, restriction
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import LostChange
from leafscar.v1.service_facts_pb2 import ErasureApplied

_AGAIN = "{} (Applied again after a restore; first on {:%Y-%m-%d %H:%M:%SZ}, by {}.)"
_VERSIONS = "SELECT version, document_key, valid_from FROM versions WHERE version = ANY (%s::int[])"
_LATEST_READERS = """
    SELECT document_key, readers, walls FROM versions d WHERE version = ANY (%(going)s::int[])
    AND (readers <> '{}' OR walls <> '{}')
    AND EXISTS (SELECT FROM versions WHERE document_key = d.document_key AND version <> ALL (%(going)s::int[]))
    AND NOT EXISTS (SELECT FROM versions WHERE document_key = d.document_key AND version > d.version)"""
_CURRENT = "SELECT document_key FROM versions WHERE version = ANY (%s::int[]) AND valid_to IS NULL"


@dataclass(frozen=True)
class LostErasure:
    ledger: Ledger
    author: Author
    corpus: Corpus
    event: Event

    async def repeat(self, eraser: Eraser) -> LostChange | None:
        """Returns what is left for an admin to do, if anything is.

        The backup may contain things that the erasure never saw, such as a run that an earlier restore had lost. A hold
        on those still wins.
        """
        first = self.event.erasure_applied
        async with self.ledger.database.connection() as connection:
            await name_actors(connection, [self.event])
            taken = await self._taken(connection)
            versions = {each for each in taken if isinstance(each, int)} | await self._same_texts(connection)
            latest = await rows(connection, _LATEST_READERS, {"going": int_array(versions)})
        # The latest version decides who may read the others. If it is erased, an event must record its readers.
        await self._append(restriction(key, readers, denied_by(walls)) for key, readers, walls in latest)
        keys = [] if first.disposal else filter(None, (first.document_key, *first.document_keys))
        subjects = [
            *(Subject(document=key, whole=first.whole_runs) for key in keys),
            *(Subject(version=each, whole=first.whole_runs, alone=True) for each in sorted(versions)),
            *(Subject(run=run, whole=True) for run in first.erased_runs if run in taken),
            *(Subject(run=run) for run in first.redacted_runs if run in taken),
            *(Subject(note=note) for note in first.notes if note in taken),
        ]
        fact = ErasureApplied()
        fact.CopyFrom(first)
        who = self.event.actor_name or self.event.actor
        fact.content.reason = _AGAIN.format(first.content.reason, self.event.time.ToDatetime(), who).strip()
        # A hold in force always keeps its selectors.
        exempt = {each for each in taken if "/retention#" not in str(each)}
        order = Order(fact, datetime.now(UTC), taken_before=exempt)
        _, plan = await eraser.preview(self.corpus, order, subjects)
        await self._close([step.extent for step in plan.steps if step.obstacle.cause])
        await eraser.erase(self.author, self.corpus, order, subjects)
        if not plan.obstacle.cause:
            return None
        return LostChange(
            time=self.event.time,
            description=f"Part of erasure {first.id} in {self.corpus.name} stays: {plan.obstacle.cause}. "
            "Its documents are closed to all readers. Erase them once the hold ends.",
        )

    async def _taken(self, connection: Connection) -> set[Thing]:
        """Of the things that the erasure names, those that are the same ones that it erased."""
        first = self.event.erasure_applied
        named: list[Thing] = [*first.versions, *first.erased_runs, *first.redacted_runs, *first.notes]
        if hashes := set(first.taken):
            firsts = await first_hashes(connection, self.corpus, named)
            return {thing for thing, leaf in firsts.items() if leaf in hashes}
        at = await first_places(connection, self.corpus, named)
        time = self.event.time.ToDatetime(UTC)
        older = {
            at[place]
            for place, event in (await stored.at(connection, at)).items()
            if event.without_content().envelope().time.ToDatetime(UTC) <= time
        }
        return older - await self._unrelated(connection, [each for each in older if isinstance(each, int)])

    async def _unrelated(self, connection: Connection, versions: Collection[int]) -> set[int]:
        """The versions that cannot be those of an erasure by a release before 0.3.0, which recorded only numbers.

        Each whole document that it erased had at least one version. Only the numbers left over can belong to other
        documents.
        """
        first = self.event.erasure_applied
        keys = {first.document_key, *first.document_keys} - {""}
        found = await rows(connection, _VERSIONS, (int_array(versions),))
        known = Counter(key for _, key, _ in found)
        has_others = not first.document_key and len(first.versions) > sum(known[key] or 1 for key in keys)
        return {n for n, key, seq in found if key not in keys and not (has_others and seq < self.event.seq)}

    async def _same_texts(self, connection: Connection) -> set[int]:
        """Other versions with the erased text. After an earlier restore, it may have been ingested twice."""
        barred = {(each.document_key, each.text_key) for each in self.event.erasure_applied.barred}
        query = "SELECT document_key, version FROM versions WHERE document_key = ANY (%s) AND NOT erased"
        return {
            version
            for key, version in await rows(connection, query, ([key for key, _ in barred],))
            if (key, await erased_texts.text_key_of(connection, self.ledger.keys, self.corpus, version))
            in barred
        }

    async def _close(self, staying: Collection[Extent]) -> None:
        """Closes to all readers what a hold keeps from being erased again."""
        nobody = [NOBODY + self.event.erasure_applied.id]
        keys = sorted({each.document_key for each in staying} - {""})
        current = await self.ledger.database.rows(
            _CURRENT, (int_array(version for each in staying for version in each.versions),)
        )
        await self._append(
            [*(restriction(key, nobody) for key in keys), *(deletion(key) for (key,) in current)]
        )

    async def _append(self, events: Iterable[Event]) -> None:
        async with self.ledger.database.transaction(self.corpus.id) as connection:
            await self.ledger.write(connection, self.corpus.id, self.author, *events)
