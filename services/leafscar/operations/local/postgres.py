"""A PostgreSQL cluster with pgvector, reached only through a private Unix socket."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg
from psycopg import sql

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.operations.local import account, packages
from leafscar.operations.local.daemon import Daemon

_INITDB = (
    "--username=postgres",
    "--auth-local=trust",  # The socket's folder is the access control.
    "--auth-host=reject",
    "--encoding=UTF8",
    "--locale-provider=builtin",
    "--locale=C.UTF-8",
    "--lc-collate=C",
)
_DEFAULTS = {
    "listen_addresses": "",
    "port": "5432",
    "max_connections": "200",
    "shared_buffers": "256MB",
    "maintenance_work_mem": f"{psutil.virtual_memory().total // 8 >> 20}MB",  # The most that building a graph takes.
    "jit": "off",
    "wal_recycle": "off",  # A recycled file keeps its old contents, and so erased text.
}
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C"}


class Postgres(Daemon):
    """`settings` are server parameters, such as `{"fsync": "off"}`."""

    title = "PostgreSQL"
    stop_signal = signal.SIGINT  # A fast shutdown: SIGTERM would wait for clients to leave.

    def __init__(self, folder: Path, settings: dict[str, str] | None = None) -> None:
        super().__init__(folder)
        self._settings = _DEFAULTS | (settings or {})

    @property
    def url(self) -> str:
        """The superuser's libpq URL, for the maintenance database."""
        return self.url_for("postgres")

    def url_for(self, database: str, user: str = "postgres") -> str:
        port = self._settings["port"]  # It is in the socket's name, and PGPORT must not choose it.
        return f"postgresql://{quote(user)}@/{quote(database)}?host={self._sockets}&port={port}"

    def create_database(self, name: str) -> str:
        """Creates the database unless it exists, and returns the superuser's URL for it."""
        if not self.has_database(name):
            with psycopg.connect(self.url, autocommit=True) as connection:
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url_for(name)

    def has_database(self, name: str) -> bool:
        with psycopg.connect(self.url, autocommit=True) as connection:
            return bool(connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone())

    def drop_database(self, name: str) -> None:
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(
                sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name))
            )

    def replace_database(self, name: str, by: str, former: str) -> None:
        """Atomically renames the database `name` to `former`, and the database `by` to `name`."""
        rename = sql.SQL("ALTER DATABASE {} RENAME TO {}")
        with psycopg.connect(self.url) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
            )
            for names in ((name, former), (by, name)):
                connection.execute(rename.format(*map(sql.Identifier, names)))

    def replace_cluster(self, keep_as: str) -> Path:
        """Starts a new cluster in place of one that does not start, and returns where that one is kept."""
        self.stop()
        data = (self.folder / "state").resolve() / "data"
        kept = data.rename(data.with_name(keep_as))
        try:
            self.start()
        except Unavailable:  # So the fault was not the cluster's.
            self.stop()
            shutil.rmtree(data, ignore_errors=True)
            kept.rename(data)
            raise
        return kept

    def login_url(self, database: str, role: str) -> str:
        """The URL of a user that has the rights of `role` and no others. Creates that user if need be."""
        user = login_of(role)
        with psycopg.connect(self.url, autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [user]).fetchone():
                names = sql.Identifier(user), sql.Identifier(role)
                connection.execute(sql.SQL("CREATE ROLE {} LOGIN IN ROLE {}").format(*names))
        return self.url_for(database, user)

    @staticmethod
    def binary(name: str) -> Path:
        """One of PostgreSQL's programs, such as `pg_dump` or `psql`."""
        return packages.install() / "bin" / name

    def stop(self) -> None:
        super().stop()
        shutil.rmtree(self._sockets, ignore_errors=True)

    @property
    def _sockets(self) -> Path:
        """It is in /tmp because a socket's path may be only about 100 bytes long."""
        chosen = self.folder / "sockets"
        return Path(chosen.read_text()) if chosen.exists() else Path("/tmp") / self.tag

    def _claim_sockets(self) -> Path:
        """Reuses the last socket folder, unless another user has taken it."""
        try:
            self._sockets.mkdir(mode=0o700)
        except FileExistsError:  # `stop` has removed any of ours.
            (self.folder / "sockets").write_text(tempfile.mkdtemp(prefix=f"{self.tag}-", dir="/tmp"))
        return account.private_folder(self._sockets)

    @property
    def _marker(self) -> str:
        return f"--cluster-name={self.tag}"

    def _owns(self, arguments: list[str]) -> bool:
        # Backends replace their command line with a title that starts with the cluster's name.
        return super()._owns(arguments) or " ".join(arguments).startswith(f"postgres: {self.tag}: ")

    def _launch(self) -> None:
        state = account.state_folder(self.folder / "state")
        data = state / "data"
        if not data.exists():
            self._initialise(data)
        _clear_stale_lock(data)
        settings = self._settings | {"unix_socket_directories": str(self._claim_sockets())}
        command = [str(self.binary("postgres")), "-D", str(data), self._marker]
        command += [f"--{name}={value}" for name, value in settings.items()]
        self._spawn(command, _ENVIRONMENT, state, account.server_identity())

    def _initialise(self, data: Path) -> None:
        draft = data.with_name("draft")  # So that an interrupted initdb is not taken for a cluster.
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if identity := account.named_identity():
            os.chown(draft, identity["user"], identity["group"])
            account.close(data.parent)
        command = [str(self.binary("initdb")), *_INITDB, str(draft)]
        done = subprocess.run(
            command, env=_ENVIRONMENT, cwd=data.parent, capture_output=True, text=True, **identity
        )
        if done.returncode:
            raise Unavailable(f"Could not create a PostgreSQL cluster in {data}:\n{done.stderr.strip()}")
        account.hand_over_tree(draft)
        draft.rename(data)

    def _ready(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


def login_of(role: str) -> str:
    return f"{role}_login"


def _clear_stale_lock(data: Path) -> None:
    """PostgreSQL refuses to start if another process has been given the pid in its lock file."""
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "postgres" and str(data) in (process.info["cmdline"] or ()):
            raise FailedPrecondition(
                f"Another PostgreSQL (pid {process.pid}) is using {data}. Stop it first."
            )
    (data / "postmaster.pid").unlink(missing_ok=True)
