"""From SQLAlchemy Core to the text and positional parameters that psycopg takes."""

from typing import Any, cast

from sqlalchemy import BindParameter, ClauseElement, Table, bindparam, delete, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.sql.compiler import SQLCompiler

from leafscar.ledger.postgres.database import Statement

_DIALECT = PGDialect_psycopg(paramstyle="format")  # type: ignore[no-untyped-call]


class Template:
    """A statement that is compiled once, which costs as much as a commit. Call it with its `bindparam`s.

    Values go to psycopg as they are, so for a list use `any_`: `in_` would need compiling for each length.
    """

    def __init__(self, statement: ClauseElement) -> None:
        compiler = cast(SQLCompiler, statement.compile(dialect=_DIALECT))
        self.text = compiler.string
        self._order = compiler.positiontup or []
        self._fixed = {name: bound.value for bound, name in compiler.bind_names.items() if not bound.required}

    def __call__(self, **values: Any) -> Statement:
        values.update(self._fixed)
        return self.text, [values[name] for name in self._order]


def compiled(statement: ClauseElement) -> Statement:
    """For a statement that holds its values, and is composed anew for each request."""
    return Template(statement)()


def given(*columns: str) -> dict[str, BindParameter[Any]]:
    """For `values`: each of these columns takes the parameter of its name."""
    return {column: bindparam(column) for column in columns}


def inserting(table: Table, *columns: str) -> Template:
    """Of these columns, or else of all."""
    return Template(insert(table).values(given(*columns or table.c.keys())))


def updating(table: Table, *columns: str, by: str) -> Template:
    return Template(update(table).values(given(*columns)).filter_by(**given(by)))


def deleting(table: Table, *key: str) -> Template:
    return Template(delete(table).filter_by(**given(*key)))
