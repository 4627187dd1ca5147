"""A real nginx, with its defaults but for the idle timeout."""

import os
import shutil
import socket
from pathlib import Path

from leafscar.operations.local.daemon import LOOPBACK, Daemon
from tests.servers.processes import free_port

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx(Daemon):
    """It has a port for each replica's gRPC address, and one for each HTTP URL. `front[ITS]` is what to use instead."""

    title = "nginx"

    def __init__(self, folder, upstreams, idle_seconds):
        super().__init__(folder)
        first = free_port(len(upstreams))
        self._ports = {upstream: first + number for number, upstream in enumerate(upstreams)}
        self._idle = f"{round(idle_seconds * 1000)}ms"
        self.front = {
            upstream: f"{upstream.rpartition(':')[0]}:{port}" for upstream, port in self._ports.items()
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def timeouts(self):
        """How many calls it has ended for their silence."""
        return self.log.read_text().count("upstream timed out")

    @property
    def _marker(self):
        return str(self.folder / f"{self.tag}.conf")

    def _launch(self):
        servers = [
            f"listen {LOOPBACK}:{port}; location / {{ proxy_pass {upstream}; }}"
            if upstream.startswith("http://")
            else f"listen {LOOPBACK}:{port} http2; location / {{ grpc_pass {upstream}; }}"
            for upstream, port in self._ports.items()
        ]
        with Path(self._marker).open("w") as file:
            print("daemon off; master_process off; pid pid; error_log stderr; events {}", file=file)
            print("http { access_log off; client_max_body_size 0;", file=file)
            print(f"grpc_read_timeout {self._idle}; proxy_read_timeout {self._idle};", file=file)
            print(*(f"{name}_temp_path {name};" for name in _TEMPORARY), file=file)
            print(*(f"server {{ {server} }}" for server in servers), "}", sep="\n", file=file)
        self._spawn([NGINX, "-p", str(self.folder), "-c", self._marker], {}, self.folder, {})

    def _ready(self):
        with socket.socket() as probe:
            return not probe.connect_ex((LOOPBACK, max(self._ports.values())))
