"""Obtains time stamps for checkpoints, and finds the earliest stamp that covers an event."""

import time
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from leafscar.errors import LeafscarError, LedgerBroken
from leafscar.ledger import tree
from leafscar.ledger.checkpoints.checkpointer import agrees
from leafscar.ledger.checkpoints.published import Published, Signed, place
from leafscar.ledger.checkpoints.stores import File, in_store_thread
from leafscar.ledger.postgres import Database
from leafscar.proof.merkle import consistency_ranges
from leafscar.proof.notes import Checkpoint
from leafscar.record.format import short_id
from leafscar.record.stamps import Stamp

Ask = Callable[[bytes], Awaitable[tuple[bytes, datetime]]]
"""Sends a message to an authority, and returns its reply and the stamped time."""


class Stamper:
    """Time-stamps checkpoints. With no authority configured, it still finds earlier stamps."""

    def __init__(self, published: Published, ask: Ask | None = None, seconds: float = 0) -> None:
        self.published, self.ask, self._seconds = published, ask, seconds
        self._due = 0.0
        self.stuck: LeafscarError | None = None

    async def stamp_when_due(self) -> None:
        """Replicas read each other's stamps, so that together they ask the authority once per interval."""
        if time.time() < self._due or not (last := await in_store_thread(self.published.latest)):
            return
        newest = await in_store_thread(self._newest, last.epoch)
        if newest and Checkpoint.parse(newest["checkpoint"]).size >= last.checkpoint.size:
            self.stuck = None
        elif newest and 0 <= (age := time.time() - newest["asked"]) < self._seconds:
            self._due, self.stuck = time.time() + self._seconds - age, None
        elif last.checkpoint.size:
            await self.stamp(last)
            self._due = time.time() + self._seconds

    async def stamp(self, signed: Signed) -> Stamp:
        assert self.ask
        text = signed.checkpoint.text()
        try:
            reply, _ = await self.ask(text.encode())
        except LeafscarError as trouble:
            self.stuck = trouble
            raise
        self.stuck = None
        # The name is random, so nobody can take it in advance.
        name = f"{place('stamps', signed.epoch, signed.checkpoint.size)}-{short_id()}.json"
        body = {"checkpoint": text, "reply": b64encode(reply).decode(), "asked": time.time()}
        await in_store_thread(self.published.put, name, body)
        return Stamp(signed.checkpoint, reply)

    def first_over(self, epoch: int, position: int) -> Stamp | None:
        """The epoch's earliest stamp that covers a log position. This method blocks."""
        files = self.published.store.files(f"stamps-{epoch}/", after=place("stamps", epoch, position + 1))
        found = next(self._ours(files), None)
        return Stamp(Checkpoint.parse(found["checkpoint"]), b64decode(found["reply"])) if found else None

    def _newest(self, epoch: int) -> dict[str, Any] | None:
        store = self.published.store
        shards = reversed(store.folders(f"stamps-{epoch}/"))
        return next(self._ours(file for shard in shards for file in reversed([*store.files(shard)])), None)

    def _ours(self, files: Iterable[File]) -> Iterator[dict[str, Any]]:
        for file in files:
            with suppress(LedgerBroken):
                yield self.published.get(file)


class Stamps:
    """The stamps for one export, each with a consistency proof up to the export's checkpoint."""

    def __init__(self, stamper: Stamper, database: Database, under: Signed) -> None:
        self._stamper, self._database, self._under = stamper, database, under
        self._known: dict[int, Stamp | None] = {}
        """The earliest stamp that covers each position."""

    async def covering(self, positions: Iterable[int]) -> list[Stamp]:
        """The earliest stamp for each of the positions, without duplicates."""
        found: list[Stamp] = []
        for position in sorted(positions):
            if not (found and position < found[-1].checkpoint.size) and (stamp := await self._over(position)):
                found.append(stamp)
        return found

    async def _over(self, position: int) -> Stamp | None:
        for asked, stamp in reversed(self._known.items()):
            if asked <= position and (stamp is None or position < stamp.checkpoint.size):
                return stamp
        if stamp := await self._published(position) or await self._fresh():
            ranges = consistency_ranges(stamp.checkpoint.size, self._under.checkpoint.size)
            async with self._database.connection() as connection:
                stamp = stamp._replace(proof=await tree.hashes(connection, ranges))
        self._known[position] = stamp
        return stamp

    async def _published(self, position: int) -> Stamp | None:
        """After a restore, an earlier epoch's stamps hold as far as this log agrees with them."""
        for epoch in range(1, self._under.epoch + 1):
            stamp = await in_store_thread(self._stamper.first_over, epoch, position)
            if stamp and stamp.checkpoint.size <= self._under.checkpoint.size:
                async with self._database.connection() as connection:
                    if await agrees(connection, Signed(epoch, stamp.checkpoint, "")):
                        return stamp
        return None

    async def _fresh(self) -> Stamp | None:
        """Requests a stamp for events too new to have one. The export continues if the authority fails."""
        if self._stamper.ask and not self._stamper.stuck:
            with suppress(LeafscarError):
                return await self._stamper.stamp(self._under)
        return None
