"""Three replicas and their servers, and all that can be done to them."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any, Self

from benchmarks.retrieval.stage import DATABASE
from leafscar.ledger import Keyring
from leafscar.operations.local.daemon import Daemon
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.postgres import Postgres
from leafscar.operations.local.service import Service

FAULTS = (
    *("kill -9", "SIGSTOP", "SIGTERM", "Postgres restart", "Postgres kill -9", "OpenSearch restart"),
    "key rotation",
)
"""These strike once a round."""
ODDITIES = {"newer replica": ["--newer"], "clock skew": ["--clock-offset", "-1200"]}
"""These last for the whole run, each on a replica of its own."""

_LEASE_SECONDS = 2
_KEY_DELAY_SECONDS = 3


class Replica(Service):
    """It has its own copy of the key file. `oddity` holds options of `tests.support.odd_replica`."""

    def __init__(self, folder: Path, settings: Mapping[str, object], oddity: Sequence[str]) -> None:
        self._oddity, self._key_file = oddity, folder / "keys.json"
        own = {**settings, "key_file": self._key_file}
        super().__init__(folder, {f"LEAFSCAR_{name.upper()}": str(value) for name, value in own.items()})

    def receive_keys(self, source: Path) -> None:
        self.folder.mkdir(exist_ok=True)
        Path(shutil.copy(source, self.folder / "keys.new")).replace(self._key_file)

    def _spawn(self, command: list[str], *rest: Any) -> None:
        odd = [sys.executable, self._marker, "-m", "tests.support.odd_replica", *self._oddity]
        super()._spawn(odd if self._oddity else command, *rest)


class Fleet:
    def __init__(self, servers: SimpleNamespace, model_url: str, without: Collection[str]) -> None:
        """`servers` come from `stage.servers`, and `without` may name oddities to leave out."""
        postgres = Postgres(servers.folder / "postgres")
        self._servers = {"Postgres": postgres, "OpenSearch": OpenSearch(servers.folder / "opensearch")}
        settings = {name: value for name, value in servers.settings.items() if name != "listen"} | {
            "erasure_database_url": postgres.login_url(DATABASE, "leafscar_erase"),
            "model_url": model_url,
            "lease_seconds": _LEASE_SECONDS,
            "checkpoint_seconds": 2,
            "verify_seconds": 3,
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
        return [replica.address for replica in self.replicas]

    def __enter__(self) -> Self:
        try:
            for replica in self.replicas:
                replica.receive_keys(self._key_file)
                replica.launch()
            for replica in self.replicas:
                replica.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for replica in self.replicas:
            replica.stop()

    def strike(self, fault: str, dice: Random) -> None:
        """Returns when what was struck is serving again."""
        target = self._servers.get(fault.split()[0]) or dice.choice(self.replicas)
        if fault == "key rotation":
            self._rotate(dice)
        elif fault == "SIGSTOP":
            _freeze(target)
        else:
            if fault.endswith("kill -9"):
                os.kill(target.pid, signal.SIGKILL)
            target.stop()
            target.start()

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
