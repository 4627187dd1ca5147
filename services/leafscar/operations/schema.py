"""Migrating the schema, and refusing to serve one that this release cannot."""

import asyncio
import os

import alembic.util
import psycopg
import sqlalchemy.exc

from leafscar import migrations
from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.ledger.postgres import Connection, Database, value


def migrate_from_environment() -> None:
    if not (url := os.environ.get("LEAFSCAR_DATABASE_URL")):
        raise InvalidArgument(
            "Set LEAFSCAR_DATABASE_URL to the database, with the role that is to own its schema."
        )
    try:
        migrations.migrate(asyncio.run(_primary_of(url)))
    except psycopg.ProgrammingError:  # Its message quotes the URL, password and all.
        raise _not_migrated("its URL is not valid") from None
    except psycopg.Error as error:
        raise _not_migrated(error) from None
    except sqlalchemy.exc.DBAPIError as error:
        raise _not_migrated(error.orig) from None
    except alembic.util.CommandError:
        raise FailedPrecondition(
            "The database's schema is newer than this release. Upgrade Leafscar."
        ) from None


async def _primary_of(url: str) -> str:
    async with await Connection.connect(url) as connection:
        return connection.server


def _not_migrated(cause: object) -> FailedPrecondition:
    return FailedPrecondition(f"The database was not migrated: {str(cause).strip().splitlines()[0]}")


async def check_schema(database: Database) -> None:
    """A newer schema is accepted if it declares itself compatible, which allows a rolling upgrade."""
    ours, *older = migrations.revisions()
    async with database.session() as connection:
        try:
            found = await value(connection, "SELECT version_num FROM alembic_version")
        except psycopg.errors.UndefinedTable:
            found = None
        except psycopg.errors.InsufficientPrivilege:
            raise FailedPrecondition("The database role is not a member of leafscar_serve.") from None
        if found in (None, *older):
            raise FailedPrecondition("The database's schema is not up to date. Run `leafscar migrate`.")
        query = "SELECT true FROM compatible_revisions WHERE revision = %s"
        if found != ours and not await value(connection, query, (ours,)):
            raise FailedPrecondition(
                f"The database's schema, {found}, is newer than this release. Upgrade Leafscar."
            )
