"""The counts that a listing of runs shows, so that it need not fold them."""

from leafscar.migrations import run_scripts

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_scripts(__file__)
