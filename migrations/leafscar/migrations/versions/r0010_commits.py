"""A run's commit as one function, and one kind of corpus and index in place of release 0.1.0's beside today's."""

from leafscar.migrations import run_scripts

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    run_scripts(__file__)
