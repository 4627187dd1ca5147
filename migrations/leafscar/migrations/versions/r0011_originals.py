"""The files that versions were read from, and walls round documents."""

from leafscar.migrations import run_scripts

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    run_scripts(__file__)
