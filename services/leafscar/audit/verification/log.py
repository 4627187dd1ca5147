"""Verification, step 2: the log, its tree, and the checkpoints that were published of it."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from heapq import merge
from itertools import islice, takewhile

from leafscar.audit.verification.findings import Finding, as_problem, warning
from leafscar.errors import LedgerBroken
from leafscar.ledger import Ledger, log, stored, tree
from leafscar.ledger.checkpoints import Published, Signed, in_store_thread
from leafscar.ledger.checkpoints.checkpointer import LOG_STREAM
from leafscar.ledger.checkpoints.published import size_of
from leafscar.ledger.checkpoints.stores import File
from leafscar.ledger.keys import once_keys_arrive
from leafscar.ledger.postgres import Connection
from leafscar.proof import ProofError
from leafscar.proof.merkle import Frontier, consistency_ranges, verify_consistency
from leafscar.record.format import Broken
from leafscar.v1.audit_pb2 import Problem, Verification, VerifyLedgerResponse
from leafscar.v1.events_pb2 import Event

_EVERYTHING = range(2**63 - 1)
_READ_AT_ONCE = 16


class LogCheck:
    """Checks the log by its leaves alone, because step 1 has compared each event with its leaf."""

    def __init__(
        self,
        ledger: Ledger,
        published: Published,
        connection: Connection,
        summary: Verification,
        newest: Mapping[int, int],
        span: range | None = None,
        start: int = 0,
    ) -> None:
        """`newest` is the size of each epoch's last checkpoint. With a `span`, only those positions are read.

        With none, it checks all of the log, but its tree only from `start`.
        """
        self._ledger, self._published, self._connection = ledger, published, connection
        self._summary, self._newest = summary, newest
        self._span, self._is_whole = _EVERYTHING[start:] if span is None else span, span is None
        self._edge = Frontier()
        self._agreed = self._span.start
        self._diverged = False
        self._hidden = 0

    async def findings(self) -> AsyncIterator[Finding]:
        span = self._span
        recoveries = await once_keys_arrive(self._recoveries)
        for recovery in recoveries:
            yield VerifyLedgerResponse(recovery=recovery)
        binding = self._binding(recoveries[-1].log_recovered.agreed_sizes if recoveries else [])
        self._checkpoints = self._read(binding)
        self._next = await anext(self._checkpoints, None)
        if self._next and not span.start:
            self._summary.oldest_checkpoint_size = self._next.checkpoint.size
        is_whole = self._is_whole
        for broken in await log.deleted(self._connection, None if is_whole else span):
            yield as_problem(broken)
        for broken in await log.strays(self._connection) if is_whole else ():
            yield as_problem(broken)
        if is_whole and (count := await log.unaccounted(self._connection)):
            yield Problem(
                message=f"the log and the archive together do not have each position once: they are out by {count:,}"
            )
        self._edge = await tree.frontier(self._connection, span.start)
        for problem in await self._compare_checkpoints():
            yield problem
        async for page in log.leaves(self._connection, span):
            for problem in await self._grow(page):
                yield problem
        held = await log.size(self._connection)
        if self._edge.size < min(span.stop, held) and not self._diverged:
            yield Problem(message=f"log position {self._edge.size} is missing")
        if self._next and (last := await self._beyond(self._next, max(binding.values()), held)):
            yield last
        if self._hidden:
            yield warning(
                f"someone has put a delete marker or another version over {self._hidden:,} of the checkpoints "
                f"in {self._published.store}. They were still read. Find out who has its write key"
            )
        self._summary.uncovered_events = max(self._edge.size - self._agreed, 0)
        if is_whole:
            self._summary.uncovered_events += (await log.backlog(self._connection)).events

    async def _grow(self, page: Sequence[tuple[int, bytes]]) -> list[Problem]:
        problems, nodes, edge = [], set[tuple[int, int, bytes]](), self._edge
        for position, leaf in page:
            if position != edge.size and not self._diverged:
                problems.append(Problem(message=f"log position {edge.size} is missing"))
                self._diverged = True
            nodes.update(edge.append(leaf)[tree.LOWEST_STORED_LEVEL :])
            if self._next and self._next.checkpoint.size == edge.size:
                problems += await self._compare_checkpoints()
        if (wrong := await tree.differing(self._connection, nodes)) and not self._diverged:
            level, index, _ = min(wrong)
            span = f"{index << level} to {((index + 1) << level) - 1}"
            problems.append(
                Problem(message=f"the stored tree does not match the events at log positions {span}")
            )
        return problems

    async def _compare_checkpoints(self) -> list[Problem]:
        problems = []
        while self._next and self._next.checkpoint.size == self._edge.size:
            self._summary.checkpoints += 1
            if self._next.checkpoint.root != self._edge.root():
                problems += self._rewritten(self._edge.size)
            elif not self._diverged:
                self._agreed = self._edge.size
            self._next = await anext(self._checkpoints, None)
        return problems

    def _rewritten(self, size: int) -> list[Problem]:
        if self._diverged:  # Every later checkpoint differs too.
            return []
        self._diverged = True
        where = f"at log positions {min(self._agreed, size - 1)} to {size - 1}"
        return [
            Problem(
                message=f"history was rewritten {where}: the published checkpoint of size {size} has another root"
            )
        ]

    async def _beyond(self, following: Signed, largest: int, held: int) -> Problem | None:
        """Checks that the log reaches the largest checkpoint, and that the span is a prefix of the next checkpoint."""
        edge, (size, root) = self._edge, (following.checkpoint.size, following.checkpoint.root)
        if largest > held:
            return Problem(
                message=f"a published checkpoint covers {largest} events, but the log has {held}: "
                "the rest were removed, or an older backup was restored (then run `leafscar recover`)"
            )
        if edge.size and not self._diverged:
            proof = await tree.hashes(self._connection, consistency_ranges(edge.size, size))
            try:
                verify_consistency(edge.size, size, proof, edge.root(), root)
            except ProofError:
                return next(iter(self._rewritten(size)), None)
        self._summary.checkpoints += 1
        self._agreed = edge.size
        return None

    def _binding(self, agreed_sizes: Sequence[int]) -> dict[int, int]:
        """For each epoch, the size up to which this log must agree with its checkpoints. A recovery lost the rest."""
        if max(self._newest, default=1) > len(agreed_sizes) + 1:
            raise LedgerBroken("a recovery was published that this database lacks: run `leafscar recover`")
        agreed = dict(enumerate(agreed_sizes, 1))
        return {epoch: min(agreed.get(epoch, size), size) for epoch, size in self._newest.items()}

    async def _read(self, binding: Mapping[int, int]) -> AsyncIterator[Signed]:
        """Yields the checkpoints by size. A bucket is slow to answer, so several are fetched at once."""

        def of_epoch(epoch: int, largest: int) -> Iterator[File]:
            return takewhile(
                lambda file: size_of(file) <= largest, self._published.notes(epoch, self._span.start)
            )

        def opened(some: Sequence[File]) -> list[Signed]:
            with ThreadPoolExecutor(_READ_AT_ONCE if self._published.bucket else 1) as threads:
                statements = threads.map(lambda file: list(self._published.statements(file)), some)
                return [signed for each in statements for signed in each]

        files = merge(*map(of_epoch, binding, binding.values()), key=size_of)
        while some := await in_store_thread(list[File], islice(files, 4 * _READ_AT_ONCE)):
            self._hidden += sum(file.hidden for file in some)
            for signed in await once_keys_arrive(partial(in_store_thread, opened, some)):
                yield signed

    async def _recoveries(self) -> list[Event]:
        events: list[Event] = []
        for row in await stored.of_stream(self._connection, LOG_STREAM):
            with suppress(Broken):  # Step 1 reports it.
                events.append(row.open(self._ledger.keys))
        return events
