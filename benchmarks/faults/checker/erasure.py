"""What was erased is nowhere."""

import math
import re
from collections.abc import Iterator, Set
from contextlib import suppress

from psycopg import sql

from benchmarks.faults.checker.evidence import Evidence, facts
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.texts import MARKER
from benchmarks.faults.told import NEVER, Told
from leafscar.ledger import Keyring
from leafscar.ledger.archive import files
from leafscar.ledger.archive.reading import Segment

# Every column but those whose type cannot hold a word, so that a new table or type is searched unasked.
_COLUMNS = """
    SELECT nspname, relname, attname, atttypid = 'bytea'::regtype
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_type t ON t.oid = atttypid
    WHERE relkind IN ('r', 'm') AND nspname NOT IN ('pg_catalog', 'information_schema')
    AND attnum > 0 AND NOT attisdropped AND typcategory NOT IN ('B', 'D', 'N') AND typname <> 'halfvec'"""
_MARKERS = sql.SQL("SELECT DISTINCT (regexp_matches({text}, %s, 'g'))[1] FROM {table} WHERE {text} ~ %s")
_TERMS_AT_ONCE = 500


def check(told: Told, evidence: Evidence) -> Iterator[Violation]:
    erased = {document.marker: document.erased for document in told.documents if document.erased != NEVER}
    for place, markers in (*_in_postgres(evidence), *_in_files(evidence)):
        yield from ((Kind.ERASED_TEXT, f"{marker} is in {place}") for marker in markers & erased.keys())
    yield from _in_opensearch(evidence, erased.keys())
    for marker, erasure in erased.items():
        if told.shown.get(marker, 0) > erasure.answered:
            yield Kind.ERASED_TEXT, f"{marker} was shown to a caller who asked after its erasure"
    yield from _missed_runs(evidence)
    yield from _in_archive(evidence)


def _in_postgres(evidence: Evidence) -> Iterator[tuple[str, set[str]]]:
    for schema, table, column, is_binary in evidence.rows(_COLUMNS):
        text = sql.SQL("encode({}, 'escape')" if is_binary else "{}::text").format(sql.Identifier(column))
        query = _MARKERS.format(text=text, table=sql.Identifier(schema, table))
        yield f"{schema}.{table}.{column}", {marker for (marker,) in evidence.rows(query, MARKER, MARKER)}


def _in_files(evidence: Evidence) -> Iterator[tuple[str, set[str]]]:
    """What the replicas have published, and their logs."""
    folder = evidence.stores.folder
    for path in (*folder.glob("checkpoints/**/*"), *folder.glob("replica-*/log")):
        with suppress(IsADirectoryError, FileNotFoundError):  # A draft is renamed once it is written.
            yield str(path.relative_to(folder)), set(re.findall(MARKER, path.read_text("latin-1")))


def _in_opensearch(evidence: Evidence, erased: Set[str]) -> Iterator[Violation]:
    markers = sorted(erased)
    for start in range(0, len(markers), _TERMS_AT_ONCE):
        query = {"terms": {"text.plain": markers[start : start + _TERMS_AT_ONCE]}}
        for hit in evidence.hits("leafscar-*", query):
            yield Kind.ERASED_TEXT, f"chunk {hit['version']}_{hit['chunk']} is in {hit['index']}"


def _in_archive(evidence: Evidence) -> Iterator[Violation]:
    """After a purge, only queries and first prompts are left. The service's code decrypts the files."""
    purged = {id_ for (id_,) in evidence.rows("SELECT erasure FROM purged")}
    erasures = [each.erasure for each in evidence.versions.values() if each.erasure]
    for id_ in {each["id"] for each in erasures} - purged:
        yield Kind.STUCK, f"erasure {id_} was never purged"
    kept = {run: 2 for each in erasures for run in each.get("redactedRuns", ())}
    kept |= {run: 0 for each in erasures for run in each.get("erasedRuns", ())}
    folder = evidence.stores.folder
    archive = files.at(str(folder / "archive"), None, None, Keyring(folder / "keys.json"))
    for segment in evidence.rows("SELECT number, day FROM segments"):
        for row in archive.text_of(Segment(*segment)).to_pylist():
            if row["seq"] > kept.get(row["run"], math.inf):
                yield Kind.ERASED_TEXT, f"{row['run']} has text in the archive after its purge"


def _missed_runs(evidence: Evidence) -> Iterator[Violation]:
    """A later erasure can wipe a run that an earlier one missed, and with it the marker. The record stays."""
    reached = {
        number: {*version.erasure.get("erasedRuns", ()), *version.erasure.get("redactedRuns", ())}
        for number, version in evidence.versions.items()
        if version.erasure
    }
    for name, rows in evidence.runs.items():
        shown = [chunk["id"] for call in facts(rows, "toolCallFinished") for chunk in call.get("shown", ())]
        shown += rows[0].record.get("runStarted", {}).get("fork", {}).get("shown", ())
        for number in {int(chunk.partition("_")[0]) for chunk in shown} & reached.keys():
            if name not in reached[number]:
                yield Kind.ERASED_TEXT, f"{name} saw version {number}, whose erasure missed it"
