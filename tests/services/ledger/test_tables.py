"""The tables as the code declares them, and the statements that are made over them."""

from sqlalchemy import select
from sqlalchemy.dialects import postgresql

from leafscar.ledger.postgres.statements import compiled, delete, insert, update
from leafscar.ledger.projections import COLUMNS
from leafscar.ledger.projections.tables import metadata, runs

IN_SCHEMA = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
               WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


def test_the_declared_tables_are_those_of_the_migrated_schema(site):
    assert {name: ", ".join(column for column, _ in site.sql(IN_SCHEMA, name)) for name in COLUMNS} == COLUMNS
    for name, table in metadata.tables.items():
        declared = {(column.name, column.type.compile(postgresql.dialect()).lower()) for column in table.c}
        assert declared <= set(site.sql(IN_SCHEMA, name)), name


def test_a_statements_parameters_are_in_the_order_of_its_placeholders():
    query = select(runs.c.name).where(
        runs.c.fork_of == "runs/a", runs.c.suspects > 2, runs.c.name != "runs/b"
    )
    text, parameters = compiled(query)
    assert (text.count("%s"), parameters) == (3, ["runs/a", 2, "runs/b"])
    assert insert("t", a=1, b=2) == ("INSERT INTO t (a, b) VALUES (%s, %s)", [1, 2])
    assert update("t", "a", a=1, b=2, c=3) == ("UPDATE t SET b = %s, c = %s WHERE a = %s", [2, 3, 1])
    assert delete("t", a=1, b=2) == ("DELETE FROM t WHERE a = %s AND b = %s", [1, 2])
