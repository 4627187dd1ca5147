"""Postgres itself: the pool, its errors and its statements. Every room uses it for its own tables."""

from leafscar.ledger.postgres.arrays import as_json, int_array, text_array
from leafscar.ledger.postgres.connections import Connection, Parameters
from leafscar.ledger.postgres.database import (
    Database,
    DatabaseUnavailable,
    Statement,
    copy_into,
    erasure_lock,
    execute_all,
    lock,
    rows,
    value,
)
from leafscar.ledger.postgres.statements import compiled

__all__ = [
    "Connection",
    "Database",
    "DatabaseUnavailable",
    "Parameters",
    "Statement",
    "as_json",
    "compiled",
    "copy_into",
    "erasure_lock",
    "execute_all",
    "int_array",
    "lock",
    "rows",
    "text_array",
    "value",
]
