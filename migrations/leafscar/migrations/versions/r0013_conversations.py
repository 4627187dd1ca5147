"""Runs over several corpora, conversations, and ratings and reviews of answers."""

from leafscar.migrations import run_scripts

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    run_scripts(__file__)
