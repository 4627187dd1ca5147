"""The door for code in the same process: a channel for the generated stubs, which leads through the gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from leafscar.doors.gate import Credentials
from leafscar.doors.rpc import Rpc


@dataclass(frozen=True)
class InProcessChannel:
    rpcs: Mapping[str, Rpc]
    """The RPCs, by path."""
    credentials: Credentials

    def unary_unary(self, path: str, **_: Any) -> Any:
        return lambda request, timeout=None: self.rpcs[path].unary(request, self.credentials)

    def unary_stream(self, path: str, **_: Any) -> Any:
        return lambda request, timeout=None: self.rpcs[path].stream(request, self.credentials)
