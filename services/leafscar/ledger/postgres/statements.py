"""Builds the SQL text and parameters that psycopg takes. Table and column names always come from the code."""

from typing import Any, cast

from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.sql.compiler import SQLCompiler

from leafscar.ledger.postgres.database import Statement

_DIALECT = PGDialect_psycopg(paramstyle="format")  # type: ignore[no-untyped-call]


def insert(table: str, /, **row: Any) -> Statement:
    return f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('%s' for _ in row)})", [*row.values()]


def update(table: str, key: str, /, **row: Any) -> Statement:
    """Sets the other columns of the row that has this value in the column `key`."""
    wanted = row.pop(key)
    return f"UPDATE {table} SET {', '.join(f'{name} = %s' for name in row)} WHERE {key} = %s", [
        *row.values(),
        wanted,
    ]


def delete(table: str, /, **key: Any) -> Statement:
    return f"DELETE FROM {table} WHERE {' AND '.join(f'{name} = %s' for name in key)}", [*key.values()]


def compiled(query: ClauseElement) -> Statement:
    """For a query that SQLAlchemy composes from a request's selectors. For a list use `any_`, not `in_`."""
    compiler = cast(SQLCompiler, query.compile(dialect=_DIALECT))
    values = compiler.params
    return compiler.string, [values[name] for name in compiler.positiontup or ()]
