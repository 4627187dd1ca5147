"""Going on after a restore. A backup is older than the last checkpoint, and the log says so for good."""

import asyncio
from dataclasses import dataclass, replace

from leafscar.corpus import catalog
from leafscar.errors import FailedPrecondition
from leafscar.ledger import releases
from leafscar.ledger.database import Connection, value
from leafscar.ledger.notary import LOG_STREAM, Notary, agrees, current_epoch
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.maintenance.rebuild import Rebuilder
from leafscar.retention.erasure import Eraser
from leafscar.retention.holds import Holds, reason_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import RecoverResponse
from leafscar.v1.service_facts_pb2 import LogRecovered


@dataclass(frozen=True)
class Recovery:
    ledger: Ledger
    notary: Notary
    eraser: Eraser
    rebuilder: Rebuilder

    async def recover(self, author: Author, reason: str) -> RecoverResponse:
        """The service stays halted until the last step, so a recovery that is interrupted can be run again."""
        content = reason_of(reason)
        async with self.ledger.database.connection() as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return RecoverResponse(recovery=earlier.log_recovered)
            recovered = await self._loss(connection)
        recovered.content.CopyFrom(content)
        await self.rebuilder.tables()
        applied = await self._erase_again(replace(author, request=None))
        await self.rebuilder.rebuild()  # The index may be ahead of the backup, under reused chunk ids.
        await self.ledger.record(LOG_STREAM, author, Event(log_recovered=recovered))
        await self.notary.checkpoint()
        await releases.announce(self.ledger)  # A halted replica has not, and the backup may lack it.
        return RecoverResponse(recovery=recovered, erasures_applied=applied)

    async def _loss(self, connection: Connection) -> LogRecovered:
        last = await asyncio.to_thread(self.notary.published.latest)
        epoch = await current_epoch(connection)
        if last is None or last.epoch < epoch or (last.epoch == epoch and await agrees(connection, last)):
            raise FailedPrecondition(
                "The database agrees with the last checkpoint, so there is nothing to recover."
            )
        agreed = [await self._agreed_size(connection, earlier) for earlier in range(1, last.epoch + 1)]
        return LogRecovered(
            epoch=last.epoch + 1,
            lost_from=max(agreed),  # What follows may have survived, but nothing vouches for it.
            lost_to=last.checkpoint.size,
            checkpoint_origin=last.checkpoint.origin,
            checkpoint_root=last.checkpoint.root,
            agreed_sizes=agreed,
        )

    async def _agreed_size(self, connection: Connection, epoch: int) -> int:
        published = self.notary.published
        for path in published.paths(epoch, reverse=True):
            if await agrees(connection, signed := published.open(epoch, path)):
                return signed.checkpoint.size
        return 0

    async def _erase_again(self, author: Author) -> int:
        applied = 0
        for event in sorted(self.notary.published.erasures(), key=lambda event: event.time.ToMicroseconds()):
            erasure = event.erasure_applied
            async with self.ledger.database.connection() as connection:
                corpus = await catalog.find(connection, event.stream)
                known = await value(connection, "SELECT true FROM erasures WHERE id = %s", (erasure.id,))
            if corpus and not known:
                await Holds(self.ledger).release_again(author, corpus, erasure.notes)
                erasure.content.reason = "Applied again after a restore from a backup."
                await self.eraser.erase(author, corpus, erasure, again=True)
                applied += 1
        return applied
