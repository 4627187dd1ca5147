"""Brings the three processes of one home up and down."""

import os
import subprocess
import sys
from dataclasses import dataclass

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.local import packages
from leafscar.local.home import Home
from leafscar.local.opensearch import OpenSearch
from leafscar.local.packages import Progress, quiet
from leafscar.local.postgres import Postgres
from leafscar.local.service import Service

DATABASE = "leafscar"


@dataclass(frozen=True)
class Status:
    """What belongs to a process that is not running is None."""

    address: str | None
    pid: int | None
    database_url: str | None
    opensearch_url: str | None
    metrics_url: str | None
    verifier_key: str | None

    @property
    def running(self) -> bool:
        return bool(self.pid and self.database_url and self.opensearch_url)


class Stack:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.postgres = Postgres(home.path / "postgres")
        self.opensearch = OpenSearch(home.path / "opensearch")
        self.service = Service(home.path / "service")

    def up(self, progress: Progress = quiet) -> Status:
        """Starts whatever is not running, and returns when all of it answers."""
        try:
            self.home.path.mkdir(parents=True, exist_ok=True)
            with packages.locked(self.home.path / "lock", lambda: progress("Waiting for another command")):
                self._up(progress)
        except OSError as error:
            raise FailedPrecondition(
                f"Could not start the local stack: {error}. LEAFSCAR_HOME and LEAFSCAR_CACHE_DIR "
                "choose where it keeps its state and its programs."
            ) from error
        return self.status()

    def down(self) -> None:
        """Stops every process. The data stays."""
        if not self.home.path.is_dir():  # Its processes may have outlived it.
            self._down()
            return
        with packages.locked(self.home.path / "lock"):
            self._down()
            self.home.address_file.unlink(missing_ok=True)

    def status(self) -> Status:
        pid = self.service.pid
        has_keys = self.home.key_file.exists()
        return Status(
            address=self.service.address if pid else None,
            pid=pid,
            database_url=self.postgres.url_for(DATABASE) if self.postgres.running else None,
            opensearch_url=self.opensearch.url if self.opensearch.running else None,
            metrics_url=self.service.metrics_url if pid else None,
            verifier_key=_leafscar("keys", "show", str(self.home.key_file)) if has_keys else None,
        )

    def settings(self) -> dict[str, str]:
        """The variables that point a command at this stack's servers. PostgreSQL must be running."""
        return {
            "LEAFSCAR_DATABASE_URL": self.postgres.login_url(DATABASE, "leafscar_serve"),
            "LEAFSCAR_ERASURE_DATABASE_URL": self.postgres.login_url(DATABASE, "leafscar_erase"),
            "LEAFSCAR_OPENSEARCH_URL": self.opensearch.url,
            "LEAFSCAR_KEY_FILE": str(self.home.key_file),
            "LEAFSCAR_CHECKPOINT_DIR": str(self.home.checkpoints),
            "LEAFSCAR_ADMIN_TOKEN": self.home.token(),
        }

    def _up(self, progress: Progress) -> None:
        packages.install(progress=progress)
        progress("Starting PostgreSQL")
        self.opensearch.launch()  # The slowest, so it starts while the rest is set up.
        self.postgres.start()
        if not self.service.running or not self.home.key_file.exists():
            progress("Preparing the database")
            self._prepare()
        progress("Starting OpenSearch")
        self.opensearch.wait()
        progress("Starting the service")
        self.service = Service(self.service.folder, self.settings())
        self.service.start()
        self.home.address_file.write_text(self.service.address)

    def _prepare(self) -> None:
        _leafscar("migrate", LEAFSCAR_DATABASE_URL=self.postgres.create_database(DATABASE))
        if not self.home.key_file.exists():
            _leafscar("keys", "create", str(self.home.key_file))
        self.home.checkpoints.mkdir(exist_ok=True)

    def _down(self) -> None:
        for daemon in (self.service, self.opensearch, self.postgres):
            daemon.stop()


def _leafscar(*arguments: str, **variables: str) -> str:
    command = [sys.executable, "-P", "-m", "leafscar.cli", *arguments]
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"`leafscar {' '.join(arguments)}` failed:\n{done.stderr.strip()}")
    return done.stdout.strip()
