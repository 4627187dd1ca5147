"""The schema, as Alembic revisions. A revision's SQL is kept beside it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy
from alembic import command, op
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from leafscar.errors import FailedPrecondition

_CANNOT_ROLL = {"0001": "0.1.0", "0007": "0.2.0"}
"""The revisions of the releases that must not serve beside this one."""


def migrate(database_url: str) -> None:
    """Brings a database to the newest revision, in one transaction. Several callers may race."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(database_url, prepare_threshold=None),
        poolclass=sqlalchemy.NullPool,
    )
    with engine.begin() as connection:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtextextended('migrate', 0))")
        if release := _CANNOT_ROLL.get(MigrationContext.configure(connection).get_current_revision() or ""):
            _check_stopped(connection, release)
        config = _config()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        connection.exec_driver_sql(
            "INSERT INTO compatible_revisions SELECT version_num FROM alembic_version ON CONFLICT DO NOTHING"
        )


def revisions() -> list[str]:
    """The revisions that this release knows, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def run_scripts(revision_file: str) -> None:
    """Runs the SQL in the folder that has a revision's name."""
    connection = op.get_bind().execution_options(no_parameters=True)
    for script in sorted(Path(revision_file).with_suffix("").glob("*.sql")):
        connection.exec_driver_sql(script.read_text())


def fill(query: str, update: str, derive: Callable[[Any], tuple[Any, ...]], after: str | int = "") -> None:
    """`query` gives a key and a value, and `update` takes what is derived from the value, and then the key."""
    connection = op.get_bind()
    while page := connection.exec_driver_sql(f"{query} ORDER BY 1 LIMIT 1000", (after,)).all():
        connection.exec_driver_sql(update, [(*derive(value), key) for key, value in page])
        after = page[-1][0]


def _check_stopped(connection: sqlalchemy.Connection, release: str) -> None:
    """A replica reads the outbox at least once a second, whatever its role, and so runs into this lock."""
    connection.exec_driver_sql("LOCK outbox")
    time.sleep(1.5)
    waiting = """SELECT true FROM pg_locks JOIN pg_database ON pg_database.oid = database
                 WHERE datname = current_database() AND relation = 'outbox'::regclass AND NOT granted"""
    if connection.exec_driver_sql(waiting).first():
        raise FailedPrecondition(
            f"A replica of release {release} is running, and it would misread what this one writes. Stop every "
            "replica, run `leafscar migrate` again, then start the new ones."
        )


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "leafscar.migrations:")
    return config
