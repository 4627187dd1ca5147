"""The person behind an app, labels, answers, selectors, and the queue of suspect prunes."""

from leafscar.migrations import run_scripts

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_scripts(__file__)
