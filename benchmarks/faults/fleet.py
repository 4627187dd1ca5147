"""Three replicas and their servers, and all that can be done to them."""

import os
import shutil
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any, Self
from urllib.error import HTTPError

import psutil
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from benchmarks.faults import network
from benchmarks.retrieval.stage import DATABASE
from leafscar.ledger import Keyring
from leafscar.operations.local.daemon import Daemon
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.service import Service
from tests.servers.processes import fetch
from tests.support.nginx import Nginx
from tests.support.replication import Node, over_tcp

MID_MOVE = "kill -9 in mid-move"
FAULTS = (
    *("kill -9", "SIGSTOP", "SIGTERM", "Postgres restart", "Postgres kill -9", "OpenSearch restart"),
    *("key rotation", "failover", "dropped packets", "nginx kill -9", "nginx idle timeout", MID_MOVE),
)
"""These strike once a round."""
ODDITIES = {"newer replica": ["--newer"], "clock skew": ["--clock-offset", "-1200"]}
"""These last for the whole run, each on a replica of its own."""

IDLE_SECONDS = 5
"""After this, nginx ends a silent call."""

_LEASE_SECONDS = 2
_KEY_DELAY_SECONDS = 3
_PROMOTION_SECONDS = 3  # For so long there is no primary, and the only server that answers is a standby.
_READINESS_SECONDS = 60


class Replica(Service):
    """It has its own copy of the key file. `oddity` holds options of `tests.support.odd_replica`."""

    def __init__(self, folder: Path, settings: Mapping[str, object], oddity: Sequence[str]) -> None:
        self._oddity, self._key_file = oddity, folder / "keys.json"
        own = {**settings, "key_file": self._key_file}
        super().__init__(folder, {f"LEAFSCAR_{name.upper()}": str(value) for name, value in own.items()})

    def receive_keys(self, source: Path) -> None:
        self.folder.mkdir(exist_ok=True)
        Path(shutil.copy(source, self.folder / "keys.new")).replace(self._key_file)

    def until_ready(self, wanted: bool) -> bool:
        """Returns whether /healthz said so in time."""
        give_up = time.monotonic() + _READINESS_SECONDS
        while self._says_ready() != wanted:
            if time.monotonic() > give_up:
                return False
            time.sleep(0.1)
        return True

    def _says_ready(self) -> bool | None:
        try:
            return bool(fetch(f"{self.http_url}/healthz"))
        except HTTPError:
            return False
        except OSError:
            return None

    def _spawn(self, command: list[str], *rest: Any) -> None:
        odd = [sys.executable, self._marker, "-m", "tests.support.odd_replica", *self._oddity]
        super()._spawn(odd if self._oddity else command, *rest)


class Fleet(ExitStack):
    def __init__(self, servers: SimpleNamespace, model_url: str, without: Collection[str]) -> None:
        """`servers` are those of `stage.servers`, and a `standby`. `without` may name oddities or nginx."""
        super().__init__()
        self._folder, self._has_nginx = servers.folder, "nginx" not in without
        self._primary: Node = servers.postgres
        self._standby = servers.standby
        self._ports = self._primary.port, self._standby.port
        self._opensearch = OpenSearch(servers.folder / "opensearch")
        self.nginx: Nginx | None = None
        self.stuck: list[str] = []
        """Each replica whose readiness did not follow an outage of Postgres."""
        self.seconds: dict[str, list[float]] = defaultdict(list)
        """How long each replica took to notice something, each time."""
        settings = {name: value for name, value in servers.settings.items() if name != "listen"} | {
            "database_url": self._url_as("leafscar_serve"),
            "erasure_database_url": self._url_as("leafscar_erase"),
            "model_url": model_url,
            "lease_seconds": _LEASE_SECONDS,
            "checkpoint_seconds": 2,
            "verify_seconds": 3,
            "archive_url": servers.folder / "archive",
            "purge_seconds": 15,
        }
        oddities = [[] if name in without else options for name, options in ODDITIES.items()]
        self.replicas = [
            Replica(servers.folder / f"replica-{number}", settings, oddity)
            for number, oddity in enumerate([*oddities, []])
        ]
        self.newest = self.replicas[0]
        self._key_file: Path = settings["key_file"]

    @property
    def addresses(self) -> list[str]:
        """Where callers reach the replicas."""
        direct = [replica.address for replica in self.replicas]
        return [self.nginx.front[address] for address in direct] if self.nginx else direct

    @property
    def superuser_url(self) -> str:
        """It leads to whichever server is the primary."""
        both = [conninfo_to_dict(node.url_for(DATABASE)) for node in (self._primary, self._standby)]
        hosts = {name: ",".join(each[name] for each in both) for name in ("host", "port")}
        return make_conninfo(**both[0] | hosts, target_session_attrs="read-write")

    def __enter__(self) -> Self:
        try:
            for server in (self._opensearch, self._primary, self._standby):
                self.callback(server.stop)
            self._standby.follow(self._primary)
            for replica in self.replicas:
                self.callback(replica.stop)
                replica.receive_keys(self._key_file)
                replica.launch()
            for replica in self.replicas:
                replica.wait()
            if self._has_nginx:
                self.nginx = self.enter_context(Nginx(self._folder / "nginx", self.addresses, IDLE_SECONDS))
        except BaseException:
            self.close()
            raise
        return self

    def strike(self, fault: str, dice: Random) -> None:
        """Returns when what was struck is serving again."""
        servers = {"Postgres": self._primary, "OpenSearch": self._opensearch, "nginx": self.nginx}
        target = servers.get(fault.split()[0]) or dice.choice(self.replicas)
        if fault == "key rotation":
            self._rotate(dice)
        elif fault == "failover":
            self._fail_over()
        elif fault == "dropped packets":
            self._partition()
        elif fault == MID_MOVE:
            self._kill_in_mid_move(dice)
        elif fault == "SIGSTOP":
            _freeze(target)
        else:
            if fault.endswith("kill -9"):
                os.kill(target.pid, signal.SIGKILL)
            target.stop()
            target.start()

    def _url_as(self, role: str) -> str:
        return over_tcp(self._primary.login_url(DATABASE, role), *self._ports)

    def _fail_over(self) -> None:
        """The primary's host vanishes, and stays silent until every replica has found the promoted standby."""
        old, new = self._primary, self._standby
        old.await_standby()
        silence = network.dropping(old.port) if network.is_our_own() else nullcontext()
        with silence, self._expecting("ready again after a failover", False, True):
            old.crash()
            time.sleep(_PROMOTION_SECONDS)
            new.promote()
            old.follow(new)
        self._primary, self._standby = new, old

    def _partition(self) -> None:
        """Nothing reaches the primary, and no connection is closed, until every replica has given up on it."""
        with (
            network.dropping(self._primary.port),
            self._expecting("not ready once packets were dropped", False),
        ):
            pass
        with self._expecting("ready once packets passed again", True):
            pass

    @contextmanager
    def _expecting(self, what: str, *states: bool) -> Iterator[None]:
        """Ends when each replica's readiness has gone through these states since the block began."""
        began = time.monotonic()

        def watch(replica: Replica) -> None:
            if all(map(replica.until_ready, states)):
                self.seconds[what].append(time.monotonic() - began)
            else:
                self.stuck.append(f"{replica.folder.name} was never {what}")

        with ThreadPoolExecutor(len(self.replicas)) as threads:
            watches = threads.map(watch, self.replicas)
            yield
            list(watches)

    def _kill_in_mid_move(self, dice: Random) -> None:
        """Once the replica that archives has written one of a new segment's files."""
        folder = self._folder / "archive" / dice.choice(("segments", "events", "contents", "runs"))
        before, give_up = set(folder.rglob("[0-9]*.*")), time.monotonic() + _READINESS_SECONDS
        while set(folder.rglob("[0-9]*.*")) == before:
            if time.monotonic() > give_up:
                return self.stuck.append("no move began")
            time.sleep(0.002)
        for process in (*(replica := psutil.Process(self.newest.pid)).children(), replica):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.newest.stop()
        self.newest.start()

    def _rotate(self, dice: Random) -> None:
        """The new key is in force at once, and reaches one replica after another, as a mounted secret does."""
        Keyring(self._key_file).rotate()
        for replica in dice.sample(self.replicas, len(self.replicas)):
            replica.receive_keys(self._key_file)
            time.sleep(_KEY_DELAY_SECONDS)


def _freeze(replica: Daemon) -> None:
    os.kill(pid := replica.pid, signal.SIGSTOP)
    time.sleep(2 * _LEASE_SECONDS)  # It wakes to find its runs taken over.
    os.kill(pid, signal.SIGCONT)
