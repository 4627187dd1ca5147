"""The ledger, its read tables, the auditors' views and the database roles."""

from leafscar.migrations import run_scripts

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_scripts(__file__)
