"""Verification, step 2: the log, its tree, and the checkpoints that were published of it."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import merge

from leafscar.audit.findings import Finding
from leafscar.errors import LedgerBroken
from leafscar.ledger import scan
from leafscar.ledger.database import Connection, rows
from leafscar.ledger.notary import LOG_STREAM
from leafscar.ledger.published import Published, Signed
from leafscar.ledger.scan import Placed
from leafscar.ledger.store import Ledger, Row, stored
from leafscar.ledger.tree import LOWEST_STORED_LEVEL
from leafscar.proof.merkle import Frontier, leaf_hash
from leafscar.record.format import Broken
from leafscar.v1.audit_pb2 import Problem, Verification, VerifyLedgerResponse
from leafscar.v1.events_pb2 import Event


class LogCheck:
    def __init__(
        self,
        ledger: Ledger,
        published: Published,
        connection: Connection,
        summary: Verification,
        newest: Mapping[int, int],
    ) -> None:
        self._ledger, self._published, self._connection = ledger, published, connection
        self._summary, self._newest = summary, newest
        self._edge = Frontier()
        self._agreed = 0
        self._diverged = False

    async def findings(self) -> AsyncIterator[Finding]:
        recoveries = self._authentic(await stored(self._connection, LOG_STREAM))
        for recovery in recoveries:
            yield VerifyLedgerResponse(recovery=recovery)
        self._checkpoints = self._binding(recoveries[-1].log_recovered.agreed_sizes if recoveries else [])
        self._next = next(self._checkpoints, None)
        self._summary.oldest_checkpoint_size = self._next.checkpoint.size if self._next else 0
        for problem in self._compare_checkpoints():
            yield problem
        for sealed in (True, False):
            async for page in scan.in_order(self._connection, sealed=sealed):
                for placed in page:
                    if placed.record is None:
                        yield Problem(stream=placed.stream, seq=placed.seq, message="the event was deleted")
                for problem in await self._grow(page) if sealed else ():
                    yield problem
        if beyond := max((signed.checkpoint.size for signed in self._remaining()), default=0):
            yield Problem(
                message=f"a published checkpoint covers {beyond} events, but the log has {self._edge.size}: "
                "the rest were removed, or an older backup was restored (then run `leafscar recover`)"
            )
        self._summary.uncovered_events = max(self._summary.events - self._agreed, 0)

    async def _grow(self, page: Sequence[Placed]) -> list[Problem]:
        """Leaves are hashed afresh from the records, where there are any."""
        problems, nodes = [], set()
        for placed in page:
            if placed.position != self._edge.size and not self._diverged:
                problems.append(Problem(message=f"log position {self._edge.size} is missing"))
                self._diverged = True
            completed = self._edge.append(leaf_hash(placed.record) if placed.record else placed.leaf)
            nodes |= {node for node in completed if node[0] >= LOWEST_STORED_LEVEL}
            problems += self._compare_checkpoints()
        query = (
            "SELECT * FROM unnest(%s::int[], %s::bigint[]) AS n (level, index) JOIN tree USING (level, index)"
        )
        held = await rows(self._connection, query, ([node[0] for node in nodes], [node[1] for node in nodes]))
        if (wrong := nodes - set(held)) and not self._diverged:
            level, index, _ = min(wrong)
            span = f"{index << level} to {((index + 1) << level) - 1}"
            problems.append(
                Problem(message=f"the stored tree does not match the events at log positions {span}")
            )
        return problems

    def _compare_checkpoints(self) -> Iterator[Problem]:
        while self._next and self._next.checkpoint.size == self._edge.size:
            self._summary.checkpoints += 1
            if self._next.checkpoint.root == self._edge.root():
                self._agreed = self._edge.size
            elif not self._diverged:  # Every later checkpoint will differ too.
                self._diverged = True
                yield Problem(
                    message=f"history was rewritten at log positions {self._agreed} to {self._edge.size - 1}: "
                    f"the published checkpoint of size {self._edge.size} has another root"
                )
            self._next = next(self._checkpoints, None)

    def _binding(self, agreed_sizes: Sequence[int]) -> Iterator[Signed]:
        """The checkpoints that this log must agree with, by size: all but those that a recovery gave up."""

        def of_epoch(epoch: int, largest: int) -> Iterator[Signed]:
            for path in self._published.paths(epoch):
                if int(path.stem) <= largest:  # `open` checks that the name tells the truth.
                    yield self._published.open(epoch, path)

        if max(self._newest, default=1) > len(agreed_sizes) + 1:
            raise LedgerBroken("a recovery was published that this database lacks: run `leafscar recover`")
        largest = {**self._newest, **dict(enumerate(agreed_sizes, 1))}
        return merge(*map(of_epoch, largest, largest.values()), key=lambda signed: signed.checkpoint.size)

    def _remaining(self) -> Iterator[Signed]:
        if self._next:
            yield self._next
            yield from self._checkpoints

    def _authentic(self, page: Sequence[Row]) -> list[Event]:
        events = []
        for row in page:
            with suppress(Broken):  # Step 1 has reported it.
                events.append(row.open(self._ledger.keys))
        return events
