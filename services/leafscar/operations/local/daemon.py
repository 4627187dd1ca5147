"""A server that outlives the command which started it.

There is no pid file, because a pid file goes stale, gets lost, or comes to name a stranger.
Each daemon carries a tag on its command line, and is found by that in the process table.
"""

import fcntl
import hashlib
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import psutil

from leafscar.errors import Unavailable
from leafscar.operations.local import port_holder
from leafscar.operations.local.account import Identity, is_ours

LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 32000)  # Below the ports that the kernel gives to outgoing connections.
_GONE = (psutil.NoSuchProcess, psutil.AccessDenied)


class Daemon(ABC):
    """Keeps its files in `folder`, and comes back on the same address while that is free."""

    title: str
    stop_signal = signal.SIGTERM
    start_timeout = 180.0
    stop_timeout = 30.0

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.log = self.folder / "log"
        self.lock = self.folder / "lock"
        """The server locks this file while it runs, so a client can check on it without the process table."""
        self.tag = f"leafscar-{hashlib.sha256(bytes(self.folder) + self.title.encode()).hexdigest()[:16]}"
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    @abstractmethod
    def _marker(self) -> str:
        """The argument, holding `tag`, that only this daemon's main process has."""

    @abstractmethod
    def _launch(self) -> None:
        """Prepares the folder and calls `_spawn`."""

    @abstractmethod
    def _ready(self) -> bool: ...

    @property
    def pid(self) -> int | None:
        found = [each for each in self._processes() if self._marker in each.info["cmdline"]]
        # A child has its parent's command line for a moment after the fork.
        return min(found, key=lambda each: each.info["create_time"]).pid if found else None

    @property
    def running(self) -> bool:
        return self.pid is not None

    @property
    def usable(self) -> bool:
        """A server without its lock file is from an earlier release, or its folder was deleted while it ran."""
        return self.running and self.lock.exists()

    def start(self) -> None:
        """Starts the server unless it runs, and returns when it answers."""
        self.launch()
        self.wait()

    def launch(self) -> None:
        """The first half of `start`, so that several servers can start at once."""
        if self.usable:
            return
        self.stop()  # Also children that outlived a kill.
        self.folder.mkdir(parents=True, exist_ok=True)
        self._launch()

    def wait(self) -> None:
        deadline = time.monotonic() + self.start_timeout
        while not self._ready():
            alive = self._child.poll() is None if self._child else self.running
            if not alive:
                raise self._failure("stopped while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"did not answer within {self.start_timeout:.0f} s")
            time.sleep(0.25)  # Each look reads the whole process table.

    def stop(self) -> None:
        """Asks the server to stop, kills it if it does not, and returns when all its processes are gone."""
        main = self.pid
        for process in self._processes():
            if process.pid == main:
                _end(process, self.stop_signal, self.stop_timeout)
        for process in self._processes():
            _end(process, signal.SIGKILL, self.stop_timeout)
        if self._child:
            self._child.wait()
            self._child = None

    def destroy(self) -> None:
        """Stops the server and deletes its data, also where that had to be kept elsewhere."""
        self.stop()
        shutil.rmtree((self.folder / "state").resolve(), ignore_errors=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def _holder_marker(self) -> str:
        return f"-X{self.tag}-port"

    def _owns(self, arguments: list[str]) -> bool:
        return self._marker in arguments or self._holder_marker in arguments

    def _processes(self) -> list[psutil.Process]:
        """Anyone can put the tag on a command line, so the process's owner counts too."""
        everything = psutil.process_iter(["cmdline", "create_time", "uids"])
        tagged = (each for each in everything if each.info["cmdline"] and self._owns(each.info["cmdline"]))
        return [each for each in tagged if is_ours(each.info["uids"].real)]

    def _listens(self) -> bool:
        """Whether the port is this server's. Another user may have taken it since it was found free."""
        with suppress(*_GONE):
            return any(
                each.status == psutil.CONN_LISTEN and each.laddr[1] == self._port()
                for process in self._processes()
                for each in process.net_connections("tcp")
            )
        return False

    def _spawn(self, command: list[str], environment: dict[str, str], cwd: Path, identity: Identity) -> None:
        self.log.touch(mode=0o600)
        self.lock.unlink(missing_ok=True)
        self.lock.touch(mode=0o600)
        with self.log.open("ab") as log, self.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=[lock.fileno()],
                **identity,
            )

    def _port(self, name: str = "port") -> int:
        """The port that the server last had."""
        try:
            return int((self.folder / name).read_text())
        except (FileNotFoundError, ValueError):
            return 0

    def _claim_port(self, name: str = "port") -> int:
        port = self._port(name)
        while not (0 < port < 65536 and _is_free(port)):
            port = random.SystemRandom().choice(_PORTS)
        (self.folder / name).write_text(str(port))
        return port

    def _hold_port(self) -> None:
        with socket.socket() as held:
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind((LOOPBACK, self._port()))
            subprocess.Popen(
                [sys.executable, self._holder_marker, "-I", "-S", port_holder.__file__],
                cwd="/",
                stdin=held.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def _failure(self, what: str) -> Unavailable:
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - 4000))
            tail = "\n".join(log.read().decode(errors="replace").splitlines()[-20:])
        return Unavailable(f"{self.title} {what}. The end of {self.log} reads:\n{tail}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # TIME_WAIT does not count as taken.
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
        return True


def _end(process: psutil.Process, how: signal.Signals, timeout: float) -> None:
    """psutil checks that the pid has not been reused before it sends each signal."""
    deadline = time.monotonic() + timeout
    with suppress(*_GONE):
        process.send_signal(how)
        process.resume()  # A frozen process could not act on the signal.
        while process.is_running() and time.monotonic() < deadline:
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
            time.sleep(0.02)
