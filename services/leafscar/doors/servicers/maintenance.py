"""MaintenanceService, which maintenance.proto documents."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from leafscar.doors.gate import CallContext, needs
from leafscar.errors import InvalidArgument
from leafscar.ledger import Author
from leafscar.v1 import maintenance_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN


@dataclass(frozen=True)
class MaintenanceService:
    """The work is done in `operations`, which this room may not import, so the wiring passes in functions."""

    diagnose: Callable[[], Awaitable[list[api.Check]]]
    explain_token: Callable[[str], Awaitable[list[api.Check]]]
    rebuild: Callable[[], Awaitable[api.RebuildResponse]]
    recover: Callable[[Author, str], Awaitable[api.RecoverResponse]]
    health: Callable[[], Awaitable[api.GetHealthResponse]]
    archive: Callable[[Author, api.ArchiveRequest], AsyncIterator[api.ArchiveResponse]]
    purge_archive: Callable[[], Awaitable[None]]

    @needs(ROLE_ADMIN, while_halted=True)
    async def Diagnose(self, request: api.DiagnoseRequest, call: CallContext) -> api.DiagnoseResponse:
        checks = await (self.explain_token(request.token) if request.token else self.diagnose())
        return api.DiagnoseResponse(checks=checks)

    @needs(ROLE_ADMIN, while_halted=True)
    async def GetHealth(self, request: api.GetHealthRequest, call: CallContext) -> api.GetHealthResponse:
        return await self.health()

    @needs(ROLE_ADMIN, while_halted=True)
    async def Rebuild(self, request: api.RebuildRequest, call: CallContext) -> api.RebuildResponse:
        return await self.rebuild()

    @needs(ROLE_ADMIN, while_halted=True)
    async def Recover(self, request: api.RecoverRequest, call: CallContext) -> api.RecoverResponse:
        return await self.recover(call.author, request.reason)

    @needs(ROLE_ADMIN, throughout=True)
    async def Archive(
        self, request: api.ArchiveRequest, call: CallContext
    ) -> AsyncIterator[api.ArchiveResponse]:
        if request.purge and request.HasField("before"):
            raise InvalidArgument("A purge moves no runs. Give `before` or `purge`, and not both.")
        if request.purge:
            await self.purge_archive()
            return
        async for totals in self.archive(call.author, request):
            yield totals
