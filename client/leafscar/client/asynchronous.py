"""The client for asyncio."""

from collections.abc import Iterable
from copy import copy
from typing import Self, Unpack, cast

import grpc

from leafscar.client.channels import AsyncChannel
from leafscar.client.operations import Operations
from leafscar.client.runtime import Runtime
from leafscar.client.target import Credentials, Target
from leafscar.client.values import several
from leafscar.v1 import (
    access_pb2_grpc,
    audit_pb2_grpc,
    backtest_pb2_grpc,
    maintenance_pb2_grpc,
    retention_pb2_grpc,
    review_pb2_grpc,
)


class AsyncClient(Operations):
    """Takes the same arguments as `Client`. Make it on the loop that is to use it.

    async with AsyncClient() as client:
        run = await client.search("contracts", "liability cap")
    """

    def __init__(
        self, address: str | None = None, *, patience: float = 20, **credentials: Unpack[Credentials]
    ) -> None:
        self._connect(AsyncChannel(Target.find(address, credentials)), Runtime(patience))

    def on_behalf_of(self, user: str, groups: Iterable[str] = ()) -> Self:
        """As `Client.on_behalf_of`."""
        other = copy(self)
        other._connect(self._channel.for_user(user, several(groups)), self._runtime)
        return other

    def _connect(self, ours: AsyncChannel, runtime: Runtime) -> None:
        super().__init__(ours, runtime)
        self._channel, channel = ours, cast(grpc.aio.Channel, ours)
        self.audit = audit_pb2_grpc.AuditServiceStub(channel)
        self.review = review_pb2_grpc.ReviewServiceStub(channel)
        self.backtests = backtest_pb2_grpc.BacktestServiceStub(channel)
        self.retention = retention_pb2_grpc.RetentionServiceStub(channel)
        self.access = access_pb2_grpc.AccessServiceStub(channel)
        self.maintenance = maintenance_pb2_grpc.MaintenanceServiceStub(channel)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
