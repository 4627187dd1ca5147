"""Erasure: the one exception to keeping.

Everything in Postgres goes in one transaction, so a crash leaves all or nothing. What follows the
commit (the index, and the published record) is driven by the event, so any replica finishes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from psycopg.errors import InsufficientPrivilege

from leafscar.corpus import catalog, documents, erased_texts, storage
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.index.indexer import Indexer
from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.governance.retention import holds
from leafscar.governance.retention.plan import Extent, Order, Plan, Subject, check_unchanged, make_plan
from leafscar.governance.retention.protection import others_governing, protection_of
from leafscar.governance.retention.reach import extents_of, first_hashes
from leafscar.ledger import Author, Ledger, Sealer, requested
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.ledger.erasing import erase_text
from leafscar.ledger.postgres import Connection, erasure_lock, lock, rows, value
from leafscar.proof.merkle import leaf_hash
from leafscar.record.format import kinds_of, short_id
from leafscar.v1.common_pb2 import FAILURE_ERASED
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import Erasure
from leafscar.v1.run_facts_pb2 import RunFailed
from leafscar.v1.service_facts_pb2 import ErasureApplied

_LISTED_RUNS = 1000


class Outcome(NamedTuple):
    erasure: Erasure
    """Has no id in a preview, or if nothing could be erased."""
    plan: Plan


@dataclass(frozen=True)
class Eraser:
    ledger: Ledger
    """A ledger whose database role may delete text."""
    sealer: Sealer
    checkpointer: Checkpointer
    indexer: Indexer

    async def preview(self, corpus: Corpus, order: Order, subjects: Sequence[Subject]) -> Outcome:
        await self.sealer.catch_up(corpus.id)
        async with self.ledger.database.connection() as connection:
            plan = await self._plan(connection, corpus, order, await extents_of(connection, corpus, subjects))
            return Outcome(await describe(connection, corpus, plan.fact, plan.obstacle.cause), plan)

    async def erase(
        self, author: Author, corpus: Corpus, order: Order, subjects: Sequence[Subject], previewed: str = ""
    ) -> Outcome:
        """Makes the plan under lock, and carries it out. With `previewed`, the plan must match that fingerprint."""
        await self.sealer.catch_up(corpus.id)  # If this fails, it fails before the corpus is locked.
        locked = {holds.stream_of(corpus)}
        while True:
            async with self.ledger.database.transaction(corpus.id, *locked) as connection:
                if earlier := await self.ledger.repeated(connection, author):
                    return Outcome(
                        await describe(connection, corpus, earlier.erasure_applied), Plan(order, [], {})
                    )
                await lock(connection, erasure_lock(corpus.id))  # No run of the corpus commits from here on.
                await self.sealer.catch_up(corpus.id)  # So the exposures are now complete.
                extents = await extents_of(connection, corpus, subjects)
                # No corpus that governs an affected run may get a hold meanwhile.
                needed = set(map(holds.stream_of, await others_governing(connection, corpus, extents)))
                if needed <= locked:
                    plan = await self._plan(connection, corpus, order, extents)
                    if previewed:
                        check_unchanged(order, [plan.digest], previewed)
                    return await self._carry_out(connection, author, corpus, plan)
            locked |= needed

    async def _carry_out(self, connection: Connection, author: Author, corpus: Corpus, plan: Plan) -> Outcome:
        fact, blocked_by = plan.fact, plan.obstacle.cause
        if blocked_by and not fact.disposal:  # A disposal is meant to skip what is held.
            await self.ledger.write(
                connection, holds.stream_of(corpus), author, Event(erasure_refused=plan.refusal)
            )
        if not plan.is_refused:
            fact.id = fact.id or short_id()
            fact.barred.extend(await self._barred(connection, corpus, plan))
            await self._stop_live_runs(connection, author, [*fact.erased_runs, *fact.redacted_runs])
            await self.ledger.write(
                connection, corpus.id, author, requested(Event(erasure_applied=fact), author)
            )
            await _remove_text(connection, corpus, fact)
        return Outcome(await describe(connection, corpus, fact, blocked_by), plan)

    async def settle(self, corpus: Corpus) -> None:
        """Returns once the corpus's erasures would outlast a restore, and have reached its index."""
        try:
            await self.checkpointer.checkpoint()
            await self.indexer.catch_up(corpus)
        except Unavailable as error:
            raise Unavailable(
                f"The text is gone from Postgres, and the rest will follow automatically. {error}"
            ) from None

    async def namesakes_holding(self, corpus: Corpus, document_id: str) -> list[str]:
        """Other corpora of the same name that still contain the document. A deleted corpus keeps its text."""
        async with self.ledger.database.connection() as connection:
            others = [
                c for c in await catalog.every(connection) if c.name == corpus.name and c.id != corpus.id
            ]
            keys = [documents.document_key(self.ledger.keys, other, document_id) for other in others]
            query = "SELECT DISTINCT corpus FROM versions WHERE document_key = ANY (%s) AND NOT erased"
            return [other for (other,) in await rows(connection, query, (keys,))]

    async def _plan(
        self, connection: Connection, corpus: Corpus, order: Order, extents: Sequence[Extent]
    ) -> Plan:
        protection = await protection_of(self.ledger, connection, corpus, extents, order.time)
        things = {thing for extent in extents for thing in extent.things}
        # A first event that an attacker deleted must not block the erasure of the rest.
        hashes = dict.fromkeys(things, leaf_hash(b"")) | await first_hashes(connection, corpus, things)
        return make_plan(order, extents, protection, hashes)

    async def _barred(
        self, connection: Connection, corpus: Corpus, plan: Plan
    ) -> list[ErasureApplied.BarredText]:
        """The texts of the erased versions, except those that the same document keeps in another version."""
        if plan.order.fact.disposal:
            return []
        extents = [step.extent for step in plan.going if not step.extent.subject.alone]
        going = {version for each in extents for version in each.versions}
        gone, kept = set[tuple[str, str]](), set[tuple[str, str]]()
        query = "SELECT document_key, version FROM versions WHERE document_key = ANY (%s) AND NOT erased"
        for key, version in await rows(connection, query, ([each.document_key for each in extents],)):
            text = await erased_texts.text_key_of(connection, self.ledger.keys, corpus, version)
            (gone if version in going else kept).add((key, text))
        return [
            ErasureApplied.BarredText(document_key=key, text_key=text) for key, text in sorted(gone - kept)
        ]

    async def _stop_live_runs(self, connection: Connection, author: Author, runs: Sequence[str]) -> None:
        """The failure fences the run's worker, which can then never write the text back."""
        query = "SELECT name FROM runs WHERE name = ANY (%s) AND state = 'running'"
        for (name,) in await rows(connection, query, (runs,)):
            # This is erased with the rest, which marks even a run that had written nothing else.
            content = RunFailed.Content(message="Erased.")
            failed = Event(run_failed=RunFailed(failure=FAILURE_ERASED, content=content))
            await self.ledger.write(connection, name, author, failed)


async def _remove_text(connection: Connection, corpus: Corpus, fact: ErasureApplied) -> None:
    try:
        await erase_text(connection, fact)
        await storage.unindex(connection, await storage.vector_tables(connection, corpus), fact.versions)
    except InsufficientPrivilege:
        raise FailedPrecondition(
            "This replica's database role may not erase. Set LEAFSCAR_ERASURE_DATABASE_URL to one in leafscar_erase."
        ) from None


async def describe(
    connection: Connection, corpus: Corpus, fact: ErasureApplied, blocked_by: str = ""
) -> Erasure:
    names, glossaries, terms = kinds_of(fact.notes)
    runs = [*fact.erased_runs, *fact.redacted_runs]
    query = "SELECT coalesce(sum(first_chunk + chunks), 0) FROM versions WHERE version = ANY (%s)"
    passages = await value(connection, query, (list(fact.versions),))
    return Erasure(
        id=fact.id,
        versions=len(fact.versions),
        passages=passages,
        run_count=len(runs),
        runs=runs[:_LISTED_RUNS],
        queries=len(fact.erased_runs),
        blocked_by=blocked_by,
        corpus=corpus.address,
        names=names,
        terms=terms,
        glossaries=glossaries,
    )
