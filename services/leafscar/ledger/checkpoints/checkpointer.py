"""Signs checkpoints, and refuses to sign a history that contradicts the last."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from leafscar.errors import FailedPrecondition, LeafscarError, LedgerBroken
from leafscar.ledger import log, stored, tree
from leafscar.ledger.checkpoints import restrictions, rules
from leafscar.ledger.checkpoints.published import Published, Signed
from leafscar.ledger.checkpoints.stores import Unpublished, in_store_thread
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.proof.merkle import Frontier
from leafscar.record.format import Broken

LOG_STREAM = "log"
_PATIENCE_SECONDS = 3


class Checkpointer:
    def __init__(self, ledger: Ledger, sealer: Sealer, published: Published) -> None:
        self._ledger, self._sealer, self._published = ledger, sealer, published
        self._one_at_a_time = asyncio.Lock()
        self.signed_size = 0
        self.halted: LedgerBroken | None = None
        """Set while the database contradicts the last checkpoint. A restored backup may hold erased text,
        so nothing is served until an admin has run `leafscar recover`."""
        self.has_checked = False
        """Whether the database has been compared with the last checkpoint. Until then, it may be a restored backup."""
        self._has_published_earlier = False
        self.stuck: LeafscarError | None = None
        """Set while signing or publishing fails for any other reason. The service keeps running."""

    @property
    def may_serve(self) -> bool:
        return self.has_checked and not self.halted

    async def checkpoint(self) -> Signed:
        """Returns a published checkpoint that covers every sealable event committed before this call."""
        with suppress(FailedPrecondition):  # The loaded keys still sign, and a background job logs the error.
            self._ledger.keys.refresh()
        async with self._one_at_a_time, self._ledger.database.connection() as connection:
            try:
                epoch, last, edge = await trusted_edge(connection, self._published)
            except LedgerBroken as broken:
                self.halted, self.has_checked = broken, True
                raise
            except Unpublished as trouble:
                self.stuck = trouble
                raise
            self.halted, self.has_checked = None, True
            await self._sealer.catch_up_on(connection)
            try:
                while await self._extend(connection, epoch, edge, is_afresh=not last or last.epoch < epoch):
                    pass
                if not self._has_published_earlier:
                    await restrictions.publish_earlier(self._published, connection, epoch)
                    self._has_published_earlier = True
                if last is None or (last.epoch, last.checkpoint.size) != (epoch, edge.size):
                    last = await in_store_thread(self._published.sign, epoch, edge.size, edge.root())
            except (Broken, Unpublished) as trouble:
                self.stuck = trouble
                raise
            self.signed_size, self.stuck = edge.size, None
            return last

    async def publish_now(self) -> None:
        """Publishes a rule change at once, so that it survives a restore. If the store is down, that happens later."""
        if not self.stuck:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await asyncio.shield(self._quietly())

    async def _quietly(self) -> None:
        with suppress(LeafscarError):  # A background job gets the same error, and reports it.
            await self.checkpoint()

    async def _extend(self, connection: Connection, epoch: int, edge: Frontier, *, is_afresh: bool) -> bool:
        """Adds the next leaves to the frontier. Stored nodes are not trusted: each leaf must carry our MAC.

        Only an epoch's first checkpoint meets archived events, whose MACs the recovery has just checked.
        """
        query = f"""SELECT position, stream, l.seq, hash, key_id, mac, erasures.id, may_be_rule
                   FROM (SELECT * FROM log WHERE position >= %s ORDER BY position LIMIT 2000) l
                   LEFT JOIN LATERAL (SELECT key_id, mac, {rules.MAY_BE_ONE} AS may_be_rule FROM events e
                                      WHERE (e.stream, e.seq) = (l.stream, l.seq) LIMIT 1) e ON true
                   LEFT JOIN erasures ON (erasures.corpus, erasures.seq) = (l.stream, l.seq)
                   ORDER BY position"""
        leaves = await rows(connection, query, (edge.size,))
        of_corpora = defaultdict[str, list[int]](list)
        for position, stream, seq, leaf, key_id, mac, erasure_id, may_be_rule in leaves:
            if is_afresh and position > edge.size:
                await _pass_over_archived(connection, edge, position)
            if position != edge.size or mac is None or not self._ledger.keys.authentic(key_id, leaf, mac):
                raise Broken(stream, seq, f"log position {edge.size} is not ours, so it is not signed")
            if erasure_id or may_be_rule:
                [row] = await stored.of_stream(connection, stream, after=seq - 1, limit=1)
                if erasure_id:
                    await in_store_thread(self._published.add_erasure, erasure_id, row)
                elif row.hash == leaf:  # One that was edited is for verification to report.
                    await in_store_thread(rules.publish, self._published, epoch, position, row)
            if stream.startswith("corpora/") and stream.count("/") == 1:
                of_corpora[stream].append(seq)
            edge.append(leaf)
        for corpus, seqs in of_corpora.items():
            await restrictions.publish(
                self._published, connection, epoch, corpus, range(min(seqs), max(seqs) + 1)
            )
        return len(leaves) == 2000


async def _pass_over_archived(connection: Connection, edge: Frontier, until: int) -> None:
    async for page in log.leaves(connection, range(edge.size, until)):
        for _, leaf in page:
            edge.append(leaf)


async def trusted_edge(connection: Connection, published: Published) -> tuple[int, Signed | None, Frontier]:
    """The epoch, the last checkpoint, and the frontier that it covers. `LedgerBroken` halts the service."""
    last = await in_store_thread(published.latest)
    epoch = await current_epoch(connection)
    if last is None or last.epoch < epoch:
        return epoch, last, Frontier()
    if last.epoch > epoch or not await agrees(connection, last):
        raise LedgerBroken(
            f"The database contradicts the published checkpoint of {last.checkpoint.size} events. "
            "If it was restored from a backup, run `leafscar recover`; if not, `leafscar audit verify`."
        )
    edge = await tree.frontier(connection, last.checkpoint.size)
    if edge.root() != last.checkpoint.root:
        raise LedgerBroken("The log's tree changed while it was read. Run `leafscar audit verify`.")
    return epoch, last, edge


async def current_epoch(connection: Connection) -> int:
    return int(await value(connection, "SELECT coalesce(max(epoch), 1) FROM recoveries"))


async def agrees(connection: Connection, signed: Signed) -> bool:
    """Whether the signed tree is a prefix of the stored tree."""
    size = signed.checkpoint.size
    return size <= await log.size(connection) and [signed.checkpoint.root] == await tree.hashes(
        connection, [(0, size)]
    )
