"""Brings the four processes of one home up and down."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from leafscar.errors import FailedPrecondition, LeafscarError, Unavailable
from leafscar.home import Home, Replaced, Status
from leafscar.ledger import Keyring
from leafscar.ledger.checkpoints.stores import Folder
from leafscar.operations.archiving import check_present
from leafscar.operations.local import account, packages
from leafscar.operations.local.backups import Backup
from leafscar.operations.local.intake import Intake
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.packages import Progress, quiet
from leafscar.operations.local.postgres import Postgres, login_of
from leafscar.operations.local.service import Service, is_setting

DATABASE = "leafscar"

_SERVE, _ERASE = "leafscar_serve", "leafscar_erase"
_RELEASE = "LEAFSCAR_STARTED_BY_RELEASE"


class Stack:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.postgres = Postgres(home.path / "postgres")
        self.opensearch = OpenSearch(home.path / "opensearch")
        self.service = Service(home.path / "service")
        self.intake = Intake(home.path)

    def up(self, progress: Progress = quiet) -> Status:
        """Starts whatever is not running, and returns when all of it answers.

        A service that is running is started again if it is of another release, or if the caller's
        variables change a setting of it.
        """
        with self._alone("start the local stack", progress):
            remembered = self.service.started_with
            self._close_home()
            self._up(progress, remembered)
        return self.status()

    def back_up(self, folder: Path, *, with_keys: bool = True) -> None:
        """The service may keep running during the backup."""
        if not (self.postgres.running and self.home.key_file.exists()):
            raise Unavailable(f"No local stack is running in {self.home.path}. Start it with `leafscar up`.")
        with self._alone("write the backup", quiet):
            if self.service.started_with.get("LEAFSCAR_ARCHIVE_URL") == str(self.home.archive):
                check_present(Folder(self.home.archive), Folder(self.home.checkpoints))
            Backup(folder).write(self.home, self.postgres.url_for(DATABASE), with_keys=with_keys)

    def restore(self, folder: Path, progress: Progress = quiet) -> Replaced:
        """Puts a backup's database in place of the present one, once it has loaded in full, and starts on it."""
        backup, draft = Backup(folder), f"{DATABASE}_restoring"
        stamp = f"{datetime.now(UTC):%Y%m%d_%H%M%S}"
        with self._alone("restore the backup", progress):
            backup.check(self.home)
            remembered = self.service.started_with
            self._close_home()
            backup.furnish(self.home)
            packages.install(progress=progress)
            replaced = self._start_postgres(stamp)
            if replaced.damaged:
                progress(str(replaced))
            elif self.postgres.has_database(DATABASE) and not (self.home.checkpoints / "documents").exists():
                with suppress(LeafscarError):  # The recovery then says what it cannot know.
                    self._up(
                        progress, remembered
                    )  # It publishes the deletions and readers that 0.2.0 did not.
            progress("Loading the backup")
            try:
                _migrate(self._afresh(draft))  # A new cluster lacks the roles that the dump names.
                backup.load(url := self._afresh(draft))
                _migrate(url)
                self._stop_service()  # It publishes its last holds, revocations and erasures as it goes.
                former = f"{DATABASE}_before_{stamp}"
                if had_one := self.postgres.has_database(DATABASE):
                    replaced = self._back_up_present(stamp, former)
                    progress(str(replaced))
                self.postgres.create_database(DATABASE)
                self.postgres.replace_database(DATABASE, by=draft, former=former)
                if replaced.backup or not had_one:
                    self.postgres.drop_database(former)
            finally:
                self.postgres.drop_database(draft)
            self._up(progress, remembered)
        return replaced

    def down(self) -> None:
        """Stops every process. The data stays."""
        if not self.home.path.is_dir():  # Its processes may have outlived it.
            self._down()
            return
        with packages.locked(self.home.path / "lock"):
            self._down()

    def status(self) -> Status:
        pid = self.service.pid
        keys = Keyring(self.home.key_file) if self.home.key_file.exists() else None
        return Status(
            address=self.service.address if pid else None,
            pid=pid,
            database_url=self.postgres.url_for(DATABASE) if self.postgres.running else None,
            opensearch_url=self.opensearch.url if self.opensearch.running else None,
            metrics_url=self.service.metrics_url if pid else None,
            verifier_key=keys.signer.verifier_key if keys else None,
            http_url=self.service.http_url if pid else None,
            intake_url=self.intake.url if self.intake.running else None,
        )

    def environment(self) -> dict[str, str]:
        """The variables that the service runs with, overridden by the caller's."""
        return self.service.started_with | self._settings()

    def _settings(self) -> dict[str, str]:
        """The caller's settings, overridden by those that point at this stack."""
        ours = {
            "DATABASE_URL": self.postgres.url_for(DATABASE, login_of(_SERVE)),
            "ERASURE_DATABASE_URL": self.postgres.url_for(DATABASE, login_of(_ERASE)),
            "OPENSEARCH_URL": self.opensearch.url,
            "INTAKE_URL": self.intake.url,
            "KEY_FILE": str(self.home.key_file),
            "CHECKPOINT_DIR": str(self.home.checkpoints),
            "ADMIN_TOKEN": self.home.token(),
        } | dict.fromkeys(("TLS_CERT_FILE", "TLS_KEY_FILE", "TLS_CLIENT_CA_FILE"), "")
        chosen = {name: value for name, value in os.environ.items() if is_setting(name)}
        return (
            {
                "LEAFSCAR_ARCHIVE_URL": self.service.started_with.get(
                    "LEAFSCAR_ARCHIVE_URL", str(self.home.archive)
                )
            }
            | chosen
            | {f"LEAFSCAR_{name}": value for name, value in ours.items()}
            | {_RELEASE: version("leafscar")}
        )

    @contextmanager
    def _alone(self, work: str, progress: Progress) -> Iterator[None]:
        try:
            account.own_folder(self.home.path)
            with packages.locked(self.home.path / "lock", lambda: progress("Waiting for another command")):
                yield
        except OSError as error:
            raise FailedPrecondition(
                f"Could not {work}: {error}. LEAFSCAR_HOME and LEAFSCAR_CACHE_DIR "
                "choose where the stack keeps its state and its programs."
            ) from error

    def _close_home(self) -> None:
        """Stops an earlier release's servers first: they are open to other users, and may run as another user."""
        if any(daemon.running and not daemon.usable for daemon in (self.postgres, self.opensearch)):
            self._down()
        account.close(self.home.path)

    def _up(self, progress: Progress, remembered: dict[str, str]) -> None:
        packages.install(progress=progress)
        progress("Starting PostgreSQL")
        if not self.opensearch.running:
            self._stop_service()  # It would go on sending to a port that is about to be free.
            self.opensearch.forget_password()
        self.opensearch.launch()  # The slowest, so it starts while the rest is set up.
        self.postgres.start()
        if remembered.get(_RELEASE) != version("leafscar"):
            self._stop_service()  # The schema may have to change.
            self.intake.stop()
        self.intake.launch()
        if not self.service.running or not self.home.key_file.exists():
            progress("Preparing the database")
            self._prepare()
        progress("Starting OpenSearch")
        self.opensearch.wait()
        progress("Starting the service")
        self._serve_or_go_back(remembered)
        self.intake.wait()

    def _serve_or_go_back(self, remembered: dict[str, str]) -> None:
        """Settings that the service cannot start with neither leave it down nor are remembered."""
        was_running = self.service.running
        try:
            self._serve(remembered | self._settings())
        except Unavailable as error:
            if not was_running:
                self.service.remember(remembered)
                raise
            self._serve(remembered)
            raise Unavailable(f"{error}\nThe service is running again with its earlier settings.") from None

    def _serve(self, settings: dict[str, str]) -> None:
        self.service = Service(self.service.folder, settings)
        if not self.service.is_as_asked:
            self._stop_service()
        self.service.start()
        self.home.address_file.write_text(self.service.address)

    def _prepare(self) -> None:
        _migrate(self.postgres.create_database(DATABASE))
        for role in (_SERVE, _ERASE):
            self.postgres.login_url(DATABASE, role)
        if not self.home.key_file.exists():
            Keyring.create(self.home.key_file)
        self.home.checkpoints.mkdir(exist_ok=True)

    def _start_postgres(self, stamp: str) -> Replaced:
        self.postgres.launch()
        try:
            self.postgres.wait()
        except Unavailable as error:
            kept = self.postgres.replace_cluster(keep_as=f"data_before_{stamp}")
            return Replaced(damaged=str(kept), cause=str(error))
        return Replaced()

    def _back_up_present(self, stamp: str, former: str) -> Replaced:
        """A database that cannot be dumped stays in the cluster, as `former`."""
        folder = self.home.path / "backups" / f"before_{stamp}"
        try:
            Backup(folder).write(self.home, self.postgres.url_for(DATABASE), with_keys=True)
        except (LeafscarError, OSError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            return Replaced(damaged=self.postgres.url_for(former), cause=str(error))
        return Replaced(backup=folder)

    def _afresh(self, database: str) -> str:
        self.postgres.drop_database(database)
        return self.postgres.create_database(database)

    def _stop_service(self) -> None:
        if self.home.address_file.exists():
            self.home.address_file.unlink()  # Clients stop sending before the port is free.
        self.service.stop()

    def _down(self) -> None:
        self._stop_service()
        for daemon in (self.intake, self.opensearch, self.postgres):
            daemon.stop()


def _migrate(url: str) -> None:
    command = [sys.executable, "-P", "-m", "leafscar.cli", "migrate"]
    done = subprocess.run(
        command, env=os.environ | {"LEAFSCAR_DATABASE_URL": url}, capture_output=True, text=True
    )
    if done.returncode:
        raise Unavailable(f"`leafscar migrate` failed:\n{done.stderr.strip()}")
