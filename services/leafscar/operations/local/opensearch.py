"""A single OpenSearch node on loopback. A plugin of ours makes it ask for a password."""

import base64
import http.client
import json
import os
import secrets
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path

from leafscar.operations.local import account, guard, packages
from leafscar.operations.local.daemon import LOOPBACK, Daemon

_USER = "leafscar"
_MODULES = ("analysis-common", "lang-painless", "reindex", "transport-netty4")
_JVM = (
    "-Xms512m",
    "-Xmx512m",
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
    jit_level = 1
    """Java's usual 4 takes twice the CPU time to start and warm up, and pays off only on a large index."""

    @property
    def url(self) -> str:
        """The URL includes the password."""
        return f"http://{self._credentials}@{LOOPBACK}:{self._port()}"

    def forget_password(self) -> None:
        """The next launch generates a new password."""
        self._password_file.unlink(missing_ok=True)

    @property
    def _password_file(self) -> Path:
        return self.folder / "password"

    @property
    def _credentials(self) -> str:
        return f"{_USER}:{self._password_file.read_text() if self._password_file.exists() else ''}"

    @property
    def _authorization(self) -> str:
        return f"Basic {base64.b64encode(self._credentials.encode()).decode()}"

    @property
    def _marker(self) -> str:
        return f"-Dleafscar.tag={self.tag}"

    def _launch(self) -> None:
        prefix = packages.install()
        distribution = prefix / "libexec" / "opensearch"
        state = account.state_folder(self.folder / "state")
        self._lay_out(state, distribution)
        guard.install(state / "home" / "plugins" / "guard", prefix / "lib" / "jvm", distribution)
        account.hand_over_tree(state / "home" / "plugins")
        if sys.platform == "linux":
            self._hold_port()
        command = [
            str(prefix / "lib" / "jvm" / "bin" / "java"),
            self._marker,
            *_JVM,
            f"-XX:TieredStopAtLevel={self.jit_level}",
            f"-javaagent:{distribution / 'agent' / 'opensearch-agent.jar'}",
            f"-Djava.io.tmpdir={state / 'tmp'}",
            f"-Duser.home={state / 'tmp'}",
            f"-Djdk.net.hosts.file={state / 'config' / 'hosts'}",  # Else it may ask DNS for its own name.
            f"-Dopensearch.path.home={state / 'home'}",
            f"-Dopensearch.path.conf={state / 'config'}",
            *("-cp", f"{distribution / 'lib'}/*", "org.opensearch.bootstrap.OpenSearch"),
        ]
        self._spawn(command, {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}, state, account.server_identity())

    def _lay_out(self, state: Path, distribution: Path) -> None:
        """Recreates everything except the data, so that it matches the installed version."""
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
        if not self._password_file.exists() or not self._password_file.stat().st_size:
            self._password_file.touch(mode=0o600)
            self._password_file.write_text(secrets.token_hex(32))
        (state / "config" / "authorization").write_text(self._authorization)
        for folder in disposable:
            account.hand_over_tree(folder)

    def _ready(self) -> bool:
        if not self._listens():
            return False
        # http.client, unlike urllib, takes no proxy from the environment.
        with closing(http.client.HTTPConnection(LOOPBACK, self._port(), timeout=5)) as connection:
            try:
                path = "/_cluster/health?wait_for_status=yellow&timeout=1s"
                connection.request("GET", path, headers={"Authorization": self._authorization})
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False
