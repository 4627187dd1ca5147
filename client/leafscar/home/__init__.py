"""The folder that holds one local stack. Every command imports this, so it imports little."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from leafscar.errors import Unavailable


class Connection(NamedTuple):
    address: str
    token: str


@dataclass(frozen=True)
class Status:
    """What a local stack is running. What belongs to a process that is not running is None."""

    address: str | None
    pid: int | None
    database_url: str | None
    opensearch_url: str | None
    metrics_url: str | None
    verifier_key: str | None
    http_url: str | None = None

    @property
    def running(self) -> bool:
        return bool(self.pid and self.database_url and self.opensearch_url)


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

    def token(self) -> str:
        """The admin's token, made on first use."""
        path = self.path / "token"
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(32))
        return path.read_text().strip()

    def connection(self) -> Connection:
        try:
            return Connection(self.address_file.read_text(), self.token())
        except (FileNotFoundError, NotADirectoryError):
            raise Unavailable(
                f"No local stack is running in {self.path}. Start one with `leafscar up`, "
                "or give the address of a service."
            ) from None
