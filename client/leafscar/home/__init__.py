"""The folder that holds one local stack. Every command imports this, so it imports little."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from leafscar.errors import PermissionDenied, Unavailable


class Connection(NamedTuple):
    address: str
    token: str


@dataclass(frozen=True)
class Status:
    """What a local stack is running. The fields of a process that is not running are None."""

    address: str | None
    pid: int | None
    database_url: str | None
    opensearch_url: str | None
    metrics_url: str | None
    verifier_key: str | None
    http_url: str | None = None
    intake_url: str | None = None

    @property
    def running(self) -> bool:
        return bool(self.pid and self.database_url and self.opensearch_url)


@dataclass(frozen=True)
class Replaced:
    """What became of the database that a restore replaced. It is empty if there was none."""

    backup: Path | None = None
    damaged: str = ""
    """The URL or the folder where it is kept as it was, because it could not be backed up."""
    cause: str = ""

    def __str__(self) -> str:
        if self.damaged:
            return f"The replaced database could not be backed up, so it is kept at {self.damaged}"
        return f"The replaced database is backed up in {self.backup}" if self.backup else ""


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def from_environment(cls) -> Self:
        """`LEAFSCAR_HOME`, or else `~/.leafscar`."""
        return cls(Path(os.environ.get("LEAFSCAR_HOME") or "~/.leafscar").expanduser().resolve())

    @property
    def address_file(self) -> Path:
        """Exists from `up` until `down`."""
        return self.path / "address"

    @property
    def key_file(self) -> Path:
        return self.path / "keys.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def archive(self) -> Path:
        return self.path / "archive"

    @property
    def mcp_key_file(self) -> Path:
        return self.path / "mcp-key.json"

    def token(self) -> str:
        """The admin's token, made on first use."""
        path = self.path / "token"
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(32))
        return path.read_text().strip()

    def address(self) -> str | None:
        """The service's address, only while it runs. After that, any user of the machine can take its port."""
        try:
            address = self.address_file.read_text()
            return address if _is_locked(self.path / "service" / "lock") else None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            raise PermissionDenied(f"{self.path} is another user's. Set LEAFSCAR_HOME to your own.") from None

    def connection(self) -> Connection:
        if not (address := self.address()):
            raise Unavailable(
                f"No local stack is running in {self.path}. Start one with `leafscar up`, "
                "or give the address of a service."
            )
        return Connection(address, self.token())


def _is_locked(path: Path) -> bool:
    import fcntl  # Windows lacks it, and has no local stack.

    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
