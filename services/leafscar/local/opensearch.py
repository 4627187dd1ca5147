"""A single OpenSearch node on loopback. It has no security plugin: any local user can reach it."""

import http.client
import json
import os
import shutil
import socket
from contextlib import closing
from pathlib import Path

from leafscar.local import account, packages
from leafscar.local.daemon import LOOPBACK, Daemon

_MODULES = ("analysis-common", "lang-painless", "reindex", "transport-netty4")
_JVM = (
    "-Xms512m",
    "-Xmx512m",
    "-XX:TieredStopAtLevel=1",  # A third of the CPU time to start.
    "-XX:+UseSerialGC",
    "-XX:+ExitOnOutOfMemoryError",
    "--add-modules=jdk.incubator.vector",
    "--enable-native-access=ALL-UNNAMED",
    "-Dlog4j2.disable.jmx=true",
    "-Dopensearch.distribution.type=tar",
)
_LOGGING = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%-5p][%c{1.}] %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""


class OpenSearch(Daemon):
    """Runs the JVM directly, because OpenSearch's own script writes into the shared prefix."""

    title = "OpenSearch"

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self._port()}"

    @property
    def _marker(self) -> str:
        return f"-Dleafscar.tag={self.tag}"

    def _launch(self) -> None:
        prefix = packages.install()
        distribution = prefix / "libexec" / "opensearch"
        state = account.state_folder(self.folder / "state")
        self._lay_out(state, distribution)
        command = [
            str(prefix / "lib" / "jvm" / "bin" / "java"),
            self._marker,
            *_JVM,
            f"-javaagent:{distribution / 'agent' / 'opensearch-agent.jar'}",
            f"-Djava.io.tmpdir={state / 'tmp'}",
            f"-Djdk.net.hosts.file={state / 'config' / 'hosts'}",  # Else it may ask DNS for its own name.
            f"-Dopensearch.path.home={state / 'home'}",
            f"-Dopensearch.path.conf={state / 'config'}",
            *("-cp", f"{distribution / 'lib'}/*", "org.opensearch.bootstrap.OpenSearch"),
        ]
        self._spawn(command, {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}, state, account.server_identity())

    def _lay_out(self, state: Path, distribution: Path) -> None:
        """Makes everything but the data afresh, so that it matches the installed version."""
        disposable = [state / name for name in ("home", "config", "tmp")]
        for folder in disposable:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        (state / "home" / "plugins").mkdir()
        for module in _MODULES:
            shutil.copytree(distribution / "modules" / module, state / "home" / "modules" / module)
        settings = {
            "cluster.name": self.tag,
            "node.name": "local",
            "discovery.type": "single-node",
            "network.host": LOOPBACK,
            "http.port": self._claim_port(),
            "transport.port": 0,
            "path.data": str(state / "data"),
            "path.logs": str(state / "tmp"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
            "action.auto_create_index": False,
        }
        (state / "config" / "opensearch.yml").write_text(json.dumps(settings, indent=2))  # JSON is YAML.
        (state / "config" / "log4j2.properties").write_text(_LOGGING)
        (state / "config" / "hosts").write_text(f"{LOOPBACK} localhost {socket.gethostname()}\n")
        account.hand_over(*disposable, *(path for folder in disposable for path in folder.rglob("*")))

    def _ready(self) -> bool:
        # http.client, unlike urllib, takes no proxy from the environment.
        with closing(http.client.HTTPConnection(LOOPBACK, self._port(), timeout=5)) as connection:
            try:
                connection.request("GET", "/_cluster/health?wait_for_status=yellow&timeout=1s")
                response = connection.getresponse()
                return response.status == 200 and self.tag.encode() in response.read()
            except (OSError, http.client.HTTPException):
                return False
