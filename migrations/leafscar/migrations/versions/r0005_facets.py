"""Stored versions gain the facets of their ids and of the mail addresses in their metadata.

It is Python because the facets must be exactly those of a replay, and Postgres reads a pattern, folds case and
parses JSON in ways of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from alembic import op

from leafscar.ledger.projections.facets import document_facets
from leafscar.record import protojson
from leafscar.v1.service_facts_pb2 import DocumentAdded

revision = "0005"
down_revision = "0004"

_PAGE = """
    SELECT version, facets, body FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from)
    WHERE version > %s AND NOT erased ORDER BY version LIMIT 1000"""


def upgrade() -> None:
    connection, after = op.get_bind(), 0
    while page := connection.exec_driver_sql(_PAGE, (after,)).all():
        if changes := list(_changes(page)):
            connection.exec_driver_sql("UPDATE versions SET facets = %s WHERE version = %s", changes)
        after = page[-1].version


def _changes(page: Sequence[Any]) -> Iterator[tuple[list[str], int]]:
    """A facet that does not belong, and content that is garbled, are left for `audit verify` to report."""
    for version, facets, body in page:
        with suppress(ValueError):
            content = protojson.loads(body, DocumentAdded.Content)
            yield sorted({*facets, *document_facets(content.id, content.metadata)}), version
