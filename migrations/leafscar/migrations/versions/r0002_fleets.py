"""What replicas need to serve side by side, and to keep one corpus's trouble from another."""

from leafscar.migrations import run_scripts

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_scripts(__file__)
