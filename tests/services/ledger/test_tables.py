"""The tables as the code declares them, and the statements that are compiled over them."""

import pytest
from sqlalchemy import bindparam, select
from sqlalchemy.dialects import postgresql

from leafscar.ledger.postgres import Template
from leafscar.ledger.projections import audit, current
from leafscar.ledger.projections.tables import metadata, runs

COLUMNS = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


def test_the_declared_tables_are_those_of_the_migrated_schema(site):
    declared = {
        name: [(column.name, column.type.compile(postgresql.dialect()).lower()) for column in table.c]
        for name, table in metadata.tables.items()
    }
    assert declared == {name: site.sql(COLUMNS, name) for name in declared}
    assert declared.keys() >= {*current.TABLES, *audit.TABLES}


def test_a_template_orders_its_parameters_and_needs_them_all():
    name = bindparam("name")
    template = Template(
        select(runs.c.name).where(runs.c.fork_of == name, runs.c.suspects > 2, runs.c.name != name)
    )
    text, parameters = template(name="runs/a")
    assert (text.count("%s"), parameters) == (3, ["runs/a", 2, "runs/a"])
    with pytest.raises(KeyError, match="name"):
        template()
