"""Each corpus's glossary, and the days of moments as they are written."""

from leafscar.migrations import run_scripts

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    run_scripts(__file__)
