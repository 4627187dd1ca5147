"""`leafscar serve` in the background."""

import json
import os
import re
import sys
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from leafscar.operations.local.daemon import LOOPBACK, Daemon

_HTTP_LISTEN = "LEAFSCAR_HTTP_LISTEN"

is_setting = re.compile(
    r"OTEL_\w+|LEAFSCAR_(?!(HOME|CACHE_DIR|ADDRESS|TOKEN|TLS|CA_FILE|CLIENT_\w+)$)\w+"
).fullmatch
"""Whether a variable is one of the service's."""


class Service(Daemon):
    """`settings` are the service's own variables. It inherits the rest of the caller's environment."""

    title = "The service"
    start_timeout = 600.0  # Its first start downloads the embedding model.

    def __init__(self, folder: Path, settings: dict[str, str] | None = None) -> None:
        super().__init__(folder)
        self._settings = settings or {}
        self._settings_file = self.folder / "settings.json"

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self._port()}"

    @property
    def metrics_url(self) -> str:
        return f"http://{LOOPBACK}:{self._port('metrics-port')}/metrics"

    @property
    def http_url(self) -> str | None:
        settings = self.started_with
        address = settings.get(
            _HTTP_LISTEN, f"{LOOPBACK}:{self._port('http-port')}" if self._port("http-port") else ""
        )
        return (settings.get("LEAFSCAR_HTTP_URL", "").rstrip("/") or f"http://{address}") if address else None

    @property
    def started_with(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._settings_file.read_text()))
        except (FileNotFoundError, ValueError):
            return {}

    @property
    def is_as_asked(self) -> bool:
        """Whether the service is running with these settings."""
        return self.usable and self._settings.items() <= self.started_with.items()

    def remember(self, settings: dict[str, str]) -> None:
        self._settings_file.touch(mode=0o600)
        self._settings_file.write_text(json.dumps(settings))

    def launch(self) -> None:
        if not self.is_as_asked:
            self.stop()  # For one, OpenSearch may have come back on another port.
        super().launch()

    def stop(self) -> None:
        super().stop()
        if self._settings_file.exists():
            self._settings_file.unlink()  # It may hold API keys.

    @property
    def _marker(self) -> str:
        return f"-X{self.tag}"  # Python ignores an -X option that it does not know.

    def _launch(self) -> None:
        listen = {
            "LEAFSCAR_LISTEN": f"{LOOPBACK}:{self._claim_port()}",
            "LEAFSCAR_METRICS_LISTEN": f"{LOOPBACK}:{self._claim_port('metrics-port')}",
        }
        self.remember(self._settings)
        # It keeps the caller's folder, for relative paths in settings; -P keeps that out of `sys.path`.
        command = [sys.executable, self._marker, "-P", "-m", "leafscar.cli", "serve"]
        usual = {_HTTP_LISTEN: f"{LOOPBACK}:{self._claim_port('http-port')}"}
        inherited = {name: value for name, value in os.environ.items() if not is_setting(name)}
        self._spawn(command, {**usual, **inherited, **self._settings, **listen}, Path.cwd(), {})

    def _ready(self) -> bool:
        """A halted service also counts as ready, because it must be up to be recovered."""
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.address, options) as channel:
            try:
                reply = health_pb2_grpc.HealthStub(channel).Check(
                    health_pb2.HealthCheckRequest(service="liveness"), timeout=5
                )
            except grpc.RpcError:
                return False
        return bool(reply.status == health_pb2.HealthCheckResponse.SERVING) and self._listens()
