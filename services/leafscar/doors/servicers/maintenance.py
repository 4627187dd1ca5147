"""MaintenanceService, which maintenance.proto documents."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from leafscar.doors.gate import CallContext, needs
from leafscar.operations.repairs.rebuild import Rebuilder
from leafscar.operations.repairs.recovery import Recovery
from leafscar.v1 import maintenance_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN


@dataclass(frozen=True)
class MaintenanceService:
    diagnose: Callable[[], Awaitable[list[api.Check]]]
    rebuilder: Rebuilder
    recovery: Recovery
    health: Callable[[], Awaitable[api.GetHealthResponse]]

    @needs(ROLE_ADMIN, while_halted=True)
    async def Diagnose(self, request: api.DiagnoseRequest, call: CallContext) -> api.DiagnoseResponse:
        return api.DiagnoseResponse(checks=await self.diagnose())

    @needs(ROLE_ADMIN, while_halted=True)
    async def GetHealth(self, request: api.GetHealthRequest, call: CallContext) -> api.GetHealthResponse:
        return await self.health()

    @needs(ROLE_ADMIN, while_halted=True)
    async def Rebuild(self, request: api.RebuildRequest, call: CallContext) -> api.RebuildResponse:
        return await self.rebuilder.rebuild()

    @needs(ROLE_ADMIN, while_halted=True)
    async def Recover(self, request: api.RecoverRequest, call: CallContext) -> api.RecoverResponse:
        return await self.recovery.recover(call.author, request.reason)
