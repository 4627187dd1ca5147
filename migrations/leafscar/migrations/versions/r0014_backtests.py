"""Backtests, and their test runs."""

from leafscar.migrations import run_scripts

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    run_scripts(__file__)
