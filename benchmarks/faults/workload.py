"""The corpora, the callers, and the mix of their operations."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from random import Random
from typing import NamedTuple

from benchmarks.faults.callers import Caller, NoOutcome
from benchmarks.faults.fleet import IDLE_SECONDS, Fleet
from benchmarks.faults.grants import Grants
from benchmarks.faults.model import Model
from benchmarks.faults.records import Records
from benchmarks.faults.searches import Searches
from benchmarks.faults.told import Told
from leafscar.v1.access_pb2 import CreateApiKeyRequest, WhoAmIRequest
from leafscar.v1.audit_pb2 import VerifyLedgerRequest, VerifyLedgerResponse
from leafscar.v1.corpus_pb2 import CreateCorpusRequest
from leafscar.v1.maintenance_pb2 import ArchiveRequest, RebuildRequest
from tests.support.nginx import Nginx
from tests.support.site import ADMIN_TOKEN

MIX = {
    "searches.search": 27,
    "searches.search_twice": 10,
    "searches.hang_up": 5,
    "searches.search_as_guest": 5,
    "searches.drive": 4,
    "searches.drive_slowly": 1,
    "searches.fork": 4,
    "records.ingest": 10,
    "records.delete": 4,
    "records.erase": 4,
    "records.hold": 5,
    "records.release": 5,
    "grants.grant": 8,
    "grants.revoke": 7,
    "archive": 1,
}
"""Of every hundred operations. Each is a path to a method of `Workload`."""
SEARCH_SHARE = sum(share for kind, share in MIX.items() if kind.startswith("searches.")) / sum(MIX.values())
REBUILD = "rebuild"

_CORPORA = ("bank", "archive")
_STAFF = [f"key:staff-{number}" for number in range(3)]
_GUESTS = [f"key:guest-{number}" for number in range(6)]
_WHOLE_LEDGER_SECONDS = 900
_LIVE_SECONDS = 1  # So soon are runs archived, while their callers may still be sending them again.


class Operation(NamedTuple):
    kind: str
    request_id: str
    seed: float


def operations(dice: Random, count: int) -> list[Operation]:
    """Every hundred in a row is the whole mix, shuffled."""
    hundred = [kind for kind, share in MIX.items() for _ in range(share)]
    kinds = [kind for _ in range(0, count, len(hundred)) for kind in dice.sample(hundred, len(hundred))]
    return [Operation(kind, f"request-{n}", dice.random()) for n, kind in enumerate(kinds[:count])]


@dataclass(frozen=True)
class Workload:
    searches: Searches
    records: Records
    grants: Grants
    operator: Caller
    """The admin, at the one replica that can read every event."""

    async def perform(self, operation: Operation) -> None:
        method: Callable[[str, Random], Awaitable[None]] = attrgetter(operation.kind)(self)
        with suppress(NoOutcome):
            await method(operation.request_id, Random(operation.seed))

    async def rebuild(self, *_: object) -> None:
        await self.operator.send("maintenance.Rebuild", RebuildRequest(), seconds=_WHOLE_LEDGER_SECONDS)

    async def archive(self, *_: object) -> None:
        request = ArchiveRequest(before=datetime.now(UTC) - timedelta(seconds=_LIVE_SECONDS))
        outcome = await self.operator.send("maintenance.Archive", request, seconds=_WHOLE_LEDGER_SECONDS)
        if outcome.reply and outcome.reply.broken:  # Totals of nothing look like a heartbeat.
            self.searches.told.alarms.append(f"{outcome.reply.broken} runs were too broken to archive")

    async def archive_during(self, fault: Awaitable[None]) -> None:
        striking = asyncio.ensure_future(fault)
        while not (await asyncio.wait([striking], timeout=0.5))[0]:
            await self.perform(Operation("archive", "", 0))
        await striking

    async def outlast_silence(self, request_id: str, dice: Random, model: Model, nginx: Nginx) -> None:
        """The model says nothing for longer than nginx's idle timeout, amid a streamed search and a unary one."""
        before = nginx.timeouts
        with suppress(NoOutcome):
            await self.searches.search_during(model.silence(IDLE_SECONDS + 2), request_id, dice)
        if ended := nginx.timeouts - before:
            self.searches.told.unanswered.append(f"nginx ended {ended} calls as idle, during {request_id}")

    async def verify(self) -> list[str]:
        """The problems that the service's own check finds."""
        problems = []

        def listen(finding: VerifyLedgerResponse) -> None:
            if finding.HasField("problem"):
                problems.append(finding.problem.message)

        with suppress(NoOutcome):
            outcome = await self.operator.send(
                "audit.VerifyLedger", VerifyLedgerRequest(), listen=listen, seconds=_WHOLE_LEDGER_SECONDS
            )
            if outcome.reply.summary.ok:
                return []
        return problems or ["It did not pass."]


@asynccontextmanager
async def prepared(fleet: Fleet, told: Told, dice: Random) -> AsyncIterator[Workload]:
    async with AsyncExitStack() as stack:

        async def connect(token: str, addresses: list[str] = fleet.addresses) -> Caller:
            return await stack.enter_async_context(Caller(addresses, token, told, Random(dice.random())))

        admin, corpora, callers = await connect(ADMIN_TOKEN), [], {}
        for name in _CORPORA:
            created = await admin.send("corpus_service.CreateCorpus", CreateCorpusRequest(name=name))
            corpora.append(created.reply.corpus.resource_name)
        for principal in _STAFF + _GUESTS:
            key = await admin.send("access.CreateApiKey", CreateApiKeyRequest(name=principal.split(":")[1]))
            callers[principal] = await connect(key.reply.token)
        staff, guests = ([callers[principal] for principal in group] for group in (_STAFF, _GUESTS))
        for guest in guests:
            told.guests.add((await guest.send("access.WhoAmI", WhoAmIRequest())).reply.actor)

        workload = Workload(
            Searches(told, corpora, staff, guests),
            Records(told, corpora, admin),
            Grants(told, corpora, admin, callers),
            operator=await connect(ADMIN_TOKEN, fleet.addresses[:1]),
        )
        await workload.grants.prepare(_GUESTS)
        await workload.records.prepare(dice)
        yield workload
