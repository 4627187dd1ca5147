"""Each stream is a chain, the log keeps each stream's order, and no acknowledged command is missing."""

import base64
import json
from collections.abc import Iterator

from benchmarks.faults.checker.evidence import Evidence
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.told import NEVER, Told

_OUT_OF_ORDER = """
    SELECT stream, min(seq) FROM (
        SELECT stream, seq, row_number() OVER (PARTITION BY stream ORDER BY position) AS place FROM log) l
    WHERE seq <> place GROUP BY stream"""
_LEFT_OUT = """
    SELECT stream, min(seq) FROM events LEFT JOIN log USING (stream, seq) LEFT JOIN outbox USING (stream, seq)
    WHERE position IS NULL AND (queued IS NULL OR queued < now() - interval '30 seconds') GROUP BY stream"""


def check(told: Told, evidence: Evidence) -> Iterator[Violation]:
    yield from _chains(evidence)
    for stream, seq in evidence.rows(_OUT_OF_ORDER):
        yield Kind.DISORDER, f"{stream} seq {seq} is out of its place"
    for stream, seq in evidence.rows(_LEFT_OUT):
        yield Kind.DISORDER, f"{stream} seq {seq} has no place"
    yield from _documents(told, evidence)


def _chains(evidence: Evidence) -> Iterator[Violation]:
    for name, rows in evidence.streams.items():
        previous = b""
        for expected, row in enumerate(rows, 1):
            if row.seq != expected or base64.b64decode(row.record.get("previous", "")) != previous:
                yield Kind.BROKEN, f"{name} seq {row.seq}"
                break
            previous = row.hash


def _documents(told: Told, evidence: Evidence) -> Iterator[Violation]:
    """Each ingest made one version, and only the last of a document that was not deleted is current."""
    query = "SELECT stream, seq, body FROM contents WHERE stream LIKE 'corpora/%'"
    contents = {(stream, seq): body for stream, seq, body in evidence.rows(query)}
    stored: dict[str, list[tuple[int, bool]]] = {}
    for version in evidence.versions.values():
        if body := contents.get((version.corpus, version.valid_from)):
            content = json.loads(body)
            revision = int(content["metadata"]["revision"])
            stored.setdefault(content["id"], []).append((revision, version.valid_to is None))
    for document in (document for document in told.documents if document.erased == NEVER):
        last, found = document.revision, stored.get(document.id, [])
        if found != [(n, n == last and not document.deleted) for n in range(1, last + 1)]:
            yield Kind.SECOND if len(found) > last else Kind.LOST, f"the versions of {document.id}"
