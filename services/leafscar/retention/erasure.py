"""Erasure: the one exception to keeping.

Everything in Postgres goes in one transaction, so a crash leaves all or nothing. What follows the
commit (the index, and the published record) is driven by the event, so any replica finishes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from psycopg.errors import InsufficientPrivilege

from leafscar.corpus import catalog, documents, storage
from leafscar.corpus.catalog import Corpus
from leafscar.errors import ErasureBlocked, FailedPrecondition
from leafscar.ledger.database import Connection, erasure_lock, execute_all, lock, rows, value
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger, requested
from leafscar.ledger.writer import Author
from leafscar.record import answers
from leafscar.record.format import place_of, short_id
from leafscar.retention import holds
from leafscar.retention.protection import Obstacle, obstacles_to
from leafscar.retention.reach import Extent, Subject, extents_of
from leafscar.v1.common_pb2 import FAILURE_ERASED
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import Erasure
from leafscar.v1.run_facts_pb2 import RunFailed
from leafscar.v1.service_facts_pb2 import ErasureApplied, ErasureRefused

_LISTED_RUNS = 1000

_NOTES = (
    'DELETE FROM contents WHERE (stream, seq) IN (SELECT * FROM unnest(%s::text[] COLLATE "C", %s::int[]))'
)
# The SQL twin of `format.is_opening`.
_RUN_CONTENTS = """
    DELETE FROM contents c WHERE stream = ANY (%(erased)s) OR (stream = ANY (%(redacted)s) AND seq > 1 AND NOT EXISTS (
        SELECT FROM events e WHERE (e.stream, e.seq) = (c.stream, c.seq)
        AND convert_from(record, 'UTF8')::json -> 'promptIssued' ->> 'turn' = '1'))"""


class Outcome(NamedTuple):
    erasure: Erasure
    """It has no id in a preview, and where nothing could go."""
    causes: Sequence[str]
    """For each subject, why it stays. Empty if it goes."""


class _Plan(NamedTuple):
    fact: ErasureApplied
    """Of all the subjects, or of those that may go."""
    refusal: ErasureRefused | None
    causes: Sequence[str]

    @property
    def blocked_by(self) -> str:
        return Obstacle(self.refusal.holds, self.refusal.within_retention).cause if self.refusal else ""


@dataclass(frozen=True)
class Eraser:
    ledger: Ledger
    """On a database role that may delete text."""
    sealer: Sealer

    def of_document(self, corpus: Corpus, document_id: str, *, whole_runs: bool) -> ErasureApplied:
        key = documents.document_key(self.ledger.keys, corpus, document_id)
        return ErasureApplied(document_key=key, whole_runs=whole_runs)

    def of_versions(self, versions: Sequence[int], *, whole_runs: bool) -> ErasureApplied:
        return ErasureApplied(versions=versions, whole_runs=whole_runs)

    def of_run(self, run: str) -> ErasureApplied:
        return ErasureApplied(run=run, whole_runs=True)

    async def namesakes_holding(self, corpus: Corpus, document_id: str) -> list[str]:
        """A deleted corpus keeps its text, and its name may since have gone to another."""
        async with self.ledger.database.connection() as connection:
            others = [
                c for c in await catalog.every(connection) if c.name == corpus.name and c.id != corpus.id
            ]
            keys = [documents.document_key(self.ledger.keys, other, document_id) for other in others]
            query = "SELECT DISTINCT corpus FROM versions WHERE document_key = ANY (%s) AND NOT erased"
            return [other for (other,) in await rows(connection, query, (keys,))]

    async def preview(self, corpus: Corpus, asked: ErasureApplied) -> Erasure:
        return (await self.preview_each(corpus, asked, None)).erasure

    async def erase(
        self, author: Author, corpus: Corpus, asked: ErasureApplied, *, again: bool = False
    ) -> Erasure:
        """All or nothing. With `again`, `asked` was allowed and done before a restore, so nothing blocks it now."""
        erasure, _ = await self.erase_each(author, corpus, asked, None, again=again)
        if erasure.blocked_by:
            raise ErasureBlocked(f"Nothing was erased: {erasure.blocked_by}. The refusal is on record.")
        return erasure

    async def preview_each(
        self, corpus: Corpus, asked: ErasureApplied, subjects: Sequence[Subject] | None
    ) -> Outcome:
        await self.sealer.catch_up(corpus.id)
        async with self.ledger.database.connection() as connection:
            plan = await self._plan(connection, corpus, asked, subjects)
            return Outcome(await describe(connection, corpus, plan.fact, plan.blocked_by), plan.causes)

    async def erase_each(
        self,
        author: Author,
        corpus: Corpus,
        asked: ErasureApplied,
        subjects: Sequence[Subject] | None,
        *,
        again: bool = False,
    ) -> Outcome:
        """Erases those of the subjects that may go. With None, all that `asked` names, or nothing."""
        await self.sealer.catch_up(corpus.id)  # If it cannot, the corpus is not held up to find that out.
        async with self.ledger.database.transaction(corpus.id, holds.stream_of(corpus)) as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return Outcome(await describe(connection, corpus, earlier.erasure_applied), ())
            writer = await self.ledger.writer(connection, corpus.id, author)
            retention = await self.ledger.writer(connection, holds.stream_of(corpus), author)
            await lock(connection, erasure_lock(corpus.id))  # No run of the corpus commits from here on.
            await self.sealer.catch_up(corpus.id)  # So the exposures are now complete.
            fact, refusal, causes = plan = await self._plan(connection, corpus, asked, subjects, again=again)
            if refusal and not asked.disposal:  # A disposal is meant to pass over what is held.
                retention.add(Event(erasure_refused=refusal))
                await retention.flush(connection)
            if not refusal or (subjects and not all(causes)):
                fact.id = asked.id or short_id()
                await self._stop_live_runs(connection, author, [*fact.erased_runs, *fact.redacted_runs])
                writer.add(requested(Event(erasure_applied=fact), author))
                await writer.flush(connection)
                await _remove_text(connection, corpus, fact)
            return Outcome(await describe(connection, corpus, fact, plan.blocked_by), causes)

    async def _plan(
        self,
        connection: Connection,
        corpus: Corpus,
        asked: ErasureApplied,
        subjects: Sequence[Subject] | None,
        *,
        again: bool = False,
    ) -> _Plan:
        extents = await extents_of(connection, corpus, subjects or await _subjects_of(connection, asked))
        found = (
            [Obstacle()] * len(extents)
            if again
            else await obstacles_to(self.ledger, connection, corpus, extents)
        )
        standing = [Obstacle(each.holds) for each in found] if asked.content.override_retention else found
        going = [at for at, obstacle in enumerate(standing) if not (subjects and obstacle.cause)]
        fact = _fact(asked, [extents[at] for at in going])
        fact.retention_overridden |= any(found[at] != standing[at] for at in going)
        blocked = [
            extent.subject for extent, obstacle in zip(extents, standing, strict=True) if obstacle.cause
        ]
        refusal = _refusal(asked, blocked, Obstacle.of_all(standing)) if blocked else None
        return _Plan(fact, refusal, [each.cause for each in standing])

    async def _stop_live_runs(self, connection: Connection, author: Author, runs: Sequence[str]) -> None:
        """The failure fences the run's worker, which can then never write the text back."""
        query = "SELECT name FROM runs WHERE name = ANY (%s) AND state = 'running'"
        for (name,) in await rows(connection, query, (runs,)):
            writer = await self.ledger.writer(connection, name, author)
            # This is erased with the rest, which marks even a run that had written nothing else.
            content = RunFailed.Content(message="Erased.")
            writer.add(Event(run_failed=RunFailed(failure=FAILURE_ERASED, content=content)))
            await writer.flush(connection)


async def _subjects_of(connection: Connection, asked: ErasureApplied) -> list[Subject]:
    """After a restore, the runs that it reached the first time may no longer show why, so they are named."""
    query = "SELECT max(version) FROM versions WHERE document_key = ANY (%s) GROUP BY document_key"
    latest = [
        version for (version,) in await rows(connection, query, ([asked.document_key, *asked.document_keys],))
    ]
    # After a restore, a number may be another document's.
    named = () if asked.document_key else asked.versions
    return [
        *(Subject(version, whole=asked.whole_runs) for version in dict.fromkeys((*latest, *named))),
        *(Subject(run=run, whole=True) for run in (asked.run, *asked.erased_runs) if run),
        *(Subject(run=run) for run in asked.redacted_runs),
        *(Subject(note=note) for note in asked.notes),
    ]


def _fact(asked: ErasureApplied, extents: Sequence[Extent]) -> ErasureApplied:
    erased = {run for each in extents if each.subject.whole for run in each.runs}
    keys = {*asked.document_keys, *(each.document_key for each in extents if each.is_whole_document)}
    return ErasureApplied(
        document_key=asked.document_key,
        run=asked.run,
        whole_runs=asked.whole_runs,
        versions=sorted({version for each in extents for version in each.versions}),
        erased_runs=sorted(erased),
        redacted_runs=sorted({run for each in extents for run in each.runs} - erased),
        document_keys=sorted(keys - {asked.document_key}),
        notes=sorted({note for each in extents for note in each.notes}),
        retention_overridden=asked.retention_overridden,
        disposal=asked.disposal,
        content=asked.content,
    )


def _refusal(asked: ErasureApplied, blocked: Sequence[Subject], obstacle: Obstacle) -> ErasureRefused:
    others = () if asked.document_key or asked.run else blocked
    return ErasureRefused(
        document_key=asked.document_key,
        run=asked.run,
        holds=obstacle.holds,
        within_retention=obstacle.within_retention,
        versions=[each.version for each in others if each.version],
        runs=[each.run for each in others if each.run],
        notes=[each.note for each in others if each.note],
        content=asked.content,
    )


async def _remove_text(connection: Connection, corpus: Corpus, plan: ErasureApplied) -> None:
    versions, places = (list(plan.versions),), [place_of(note) for note in plan.notes]
    streams = [*plan.erased_runs, *map(answers.stream_of, (*plan.erased_runs, *plan.redacted_runs))]
    described = """DELETE FROM contents
                   WHERE (stream, seq) IN (SELECT corpus, valid_from FROM versions WHERE version = ANY (%s))"""
    try:
        await execute_all(
            connection,
            [
                (described, versions),
                (_RUN_CONTENTS, {"erased": streams, "redacted": list(plan.redacted_runs)}),
                (_NOTES, ([stream for stream, _ in places], [seq for _, seq in places])),
                ("DELETE FROM passages WHERE version = ANY (%s)", versions),
            ],
        )
        await storage.unindex(connection, await storage.vector_tables(connection, corpus), plan.versions)
    except InsufficientPrivilege:
        raise FailedPrecondition(
            "This replica's database role may not erase. Set LEAFSCAR_ERASURE_DATABASE_URL to one in leafscar_erase."
        ) from None


async def describe(
    connection: Connection, corpus: Corpus, plan: ErasureApplied, blocked_by: str = ""
) -> Erasure:
    names = sum(note.startswith("users/") for note in plan.notes)
    runs = [*plan.erased_runs, *plan.redacted_runs]
    query = "SELECT coalesce(sum(first_chunk + chunks), 0) FROM versions WHERE version = ANY (%s)"
    passages = await value(connection, query, (list(plan.versions),))
    return Erasure(
        id=plan.id,
        versions=len(plan.versions),
        passages=passages,
        run_count=len(runs),
        runs=runs[:_LISTED_RUNS],
        queries=len(plan.erased_runs),
        blocked_by=blocked_by,
        corpus=corpus.id if corpus.deleted else corpus.name,
        names=names,
        terms=len(plan.notes) - names,
    )
