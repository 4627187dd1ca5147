"""Only `ledger/` knows the ledger's tables and a record's bytes. The archive depends on that."""

import ast
import re
from pathlib import Path

import pytest

import leafscar.ledger

SERVICE = Path(leafscar.ledger.__file__).parents[1]
TABLES = "events|contents|passages|outbox|log|tree"
SQL = re.compile(
    rf"\b(FROM|JOIN|INTO|UPDATE|TABLE|LOCK|COPY)\s+(public\.)?({TABLES})\b|\b(append_events|commit_runs)\b"
)
NAMING_CALLS = {"Identifier", "Table", "declare", "table"}
STORED_FIELDS = {"record", "mac", "salt", "body"}
CODECS = {"envelope", "join", "split"}


def trespasses(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(str(text)) if SQL.search(text):
                yield node.lineno
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [ast.Constant(str(text)), *_]):
                if name in NAMING_CALLS and re.fullmatch(TABLES, text):
                    yield node.lineno
            case ast.Attribute(ast.Name(owner), attr) if attr in STORED_FIELDS and owner not in (
                "request",
                "self",
            ):
                yield node.lineno
            case ast.ImportFrom("leafscar.record.format", names) if CODECS & {each.name for each in names}:
                yield node.lineno


def test_no_other_room_knows_how_events_are_stored():
    outside = [path for path in SERVICE.rglob("*.py") if path.relative_to(SERVICE).parts[0] != "ledger"]
    assert len(outside) > 100
    assert [f"{path}:{line}" for path in outside for line in trespasses(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        'query = f"SELECT {columns} FROM versions JOIN passages USING (version)"',
        'sql.Identifier("events")',
        "leaf_hash(row.record)",
        "from leafscar.record.format import Broken, join",
    ],
)
def test_each_way_round_the_boundary_is_seen(source):
    assert list(trespasses(source)) == [1]
