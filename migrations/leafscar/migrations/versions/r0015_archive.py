"""The archive, and the purge of what an erasure leaves in Postgres's files."""

from leafscar.migrations import run_scripts

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    run_scripts(__file__)
