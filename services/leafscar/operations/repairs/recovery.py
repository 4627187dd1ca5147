"""Recovery after a restore. A backup is older than the last checkpoint, and the log records that loss for good."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from leafscar.audit.ledger_state import lost_since
from leafscar.corpus import catalog
from leafscar.corpus.index.opensearch import Indexes
from leafscar.errors import FailedPrecondition
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.holds import reason_of
from leafscar.ledger import Author, Ledger, changes, log, releases
from leafscar.ledger.checkpoints import Checkpointer, Published, in_store_thread, restrictions
from leafscar.ledger.checkpoints.checkpointer import LOG_STREAM, agrees, current_epoch
from leafscar.ledger.checkpoints.published import size_of
from leafscar.ledger.postgres import Connection
from leafscar.operations.repairs.lost_documents import LostDocuments
from leafscar.operations.repairs.lost_erasures import LostErasure
from leafscar.operations.repairs.lost_rules import LostRules
from leafscar.operations.repairs.rebuild import Rebuilder
from leafscar.search.set_up import SetUps
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import LostChange, RecoverResponse
from leafscar.v1.service_facts_pb2 import ErasureApplied, LogRecovered

_KNOWN = "SELECT FROM erasures WHERE id = %s"
# So that no version's number is given twice.
_SKIP_TO = """SELECT setval('version_numbers', highest) FROM version_numbers, (SELECT %s::int AS highest) published
              WHERE highest >= last_value"""
_UNPUBLISHED = (
    "Any deletions and changes of readers since the backup: the release that made them did not publish them."
)
_NEVER_MET = (
    "Erasure {} was made while an earlier restore had lost part of this backup, so it never met that part. "
    "If it was for a person or a text, run that request again."
)


@dataclass(frozen=True)
class Recovery:
    ledger: Ledger
    checkpointer: Checkpointer
    published: Published
    eraser: Eraser
    rebuilder: Rebuilder
    indexes: Indexes
    set_ups: SetUps

    async def recover(self, author: Author, reason: str) -> RecoverResponse:
        """The service stays halted until the last step, so a recovery that is interrupted can be run again."""
        content = reason_of(reason)
        async with self.ledger.database.connection() as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return RecoverResponse(recovery=earlier.log_recovered)
            recovered, epoch = await self._loss(connection), await current_epoch(connection)
        published, ours = self.published, replace(author, request=None)
        lost = await LostRules.find(self.ledger, published, ours, epoch)
        recovered.lost_from = _shared_size(recovered, lost.recoveries)
        recovered.content.CopyFrom(content)
        async with self.ledger.database.connection() as connection:
            done = RecoverResponse(lost_since=await lost_since(self.ledger, connection, recovered))
        await self.rebuilder.tables()
        # First, so that erasures meet today's holds.
        done.changes.extend([change async for change in lost.apply()])
        async with self.ledger.database.connection() as connection:
            corpora = {corpus.id: corpus for corpus in await catalog.every(connection)}
        documents = await in_store_thread(LostDocuments.find, published, epoch)
        for corpus in corpora.values():
            done.changes.extend([change async for change in documents.apply(self.ledger, ours, corpus)])
        erasures = await in_store_thread(list[Event], published.erasures())
        for event in sorted(erasures, key=lambda event: event.time.ToMicroseconds()):
            if event.stream not in corpora:
                recovered.barred.extend(each.text_key for each in event.erasure_applied.barred)
            elif not await self.ledger.database.rows(_KNOWN, (event.erasure_applied.id,)):
                left = await LostErasure(self.ledger, ours, corpora[event.stream], event).repeat(self.eraser)
                done.changes.extend([left] if left else [])
                done.erasures_applied += 1
        erased = (version for event in erasures for version in event.erasure_applied.versions)
        await self.ledger.database.execute(_SKIP_TO, (max((documents.highest_version, *erased)),))
        await self.ledger.database.execute("DELETE FROM sessions")  # The backup has some that were ended.
        await self._drop_indexes(lost.corpora)
        await self.rebuilder.rebuild()  # The index may be ahead of the backup.
        done.changes.extend(_never_met(recovered, lost.recoveries, erasures))
        if not await in_store_thread(restrictions.has_begun, published):
            done.changes.append(LostChange(description=_UNPUBLISHED))
        await self.ledger.append(LOG_STREAM, author, Event(log_recovered=recovered))
        await self.checkpointer.checkpoint()
        await releases.announce(self.ledger)  # A halted replica has not, and the backup may lack it.
        await changes.announce(self.ledger, self.set_ups.present.parts)
        done.recovery.CopyFrom(recovered)
        return done

    async def _drop_indexes(self, lost_corpora: Iterable[str]) -> None:
        """Drops the indexes of lost corpora, because no erasure could ever reach their text."""
        for corpus_id in lost_corpora:
            await self.indexes.drop(f"leafscar-{corpus_id.removeprefix('corpora/')}-")

    async def _loss(self, connection: Connection) -> LogRecovered:
        last = await in_store_thread(self.published.latest)
        epoch = await current_epoch(connection)
        if last is None or last.epoch < epoch or (last.epoch == epoch and await agrees(connection, last)):
            raise FailedPrecondition(
                "The database agrees with the last checkpoint, so there is nothing to recover."
            )
        agreed = [await self._agreed_size(connection, earlier) for earlier in range(1, last.epoch + 1)]
        return LogRecovered(
            epoch=last.epoch + 1,
            lost_to=last.checkpoint.size,
            checkpoint_origin=last.checkpoint.origin,
            checkpoint_root=last.checkpoint.root,
            agreed_sizes=agreed,
        )

    async def _agreed_size(self, connection: Connection, epoch: int) -> int:
        published, size = self.published, await log.size(connection)
        candidates = (
            published.signed(file) for file in published.notes_backwards(epoch) if size_of(file) <= size
        )
        while signed := await in_store_thread(lambda: next(candidates, None)):
            if await agrees(connection, signed):
                return signed.checkpoint.size
        return 0


def _shared_size(recovered: LogRecovered, earlier: Sequence[Event]) -> int:
    """The size up to which the restored log is known to equal the previous log. Nothing vouches for the rest."""
    ours, last = recovered.agreed_sizes, recovered.epoch - 1
    theirs = next(
        (each.log_recovered.agreed_sizes for each in earlier if each.log_recovered.epoch == last), ()
    )
    return max((ours[-1], *map(min, ours, theirs)))


def _never_met(
    recovered: LogRecovered, earlier: Sequence[Event], erasures: Iterable[Event]
) -> list[LostChange]:
    """Warns of erasures that may have missed part of the backup. Their search terms are gone, so they cannot rerun."""
    if not earlier or max(recovered.agreed_sizes) <= recovered.lost_from:
        return []
    since = earlier[0].time.ToMicroseconds()
    return [
        LostChange(time=each.time, description=_NEVER_MET.format(each.erasure_applied.id))
        for each in erasures
        if each.time.ToMicroseconds() > since and not _is_exact(each.erasure_applied)
    ]


def _is_exact(erasure: ErasureApplied) -> bool:
    return bool(erasure.document_key or erasure.run or erasure.disposal)
