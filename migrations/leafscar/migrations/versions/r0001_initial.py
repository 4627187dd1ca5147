"""The ledger, its read tables, the auditors' views and the database roles."""

from pathlib import Path

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    connection = op.get_bind().execution_options(no_parameters=True)
    for script in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        connection.exec_driver_sql(script.read_text())
