"""For a corpus of a million chunks: an index of its documents' names, and a vector index that is built in bulk."""

from leafscar.migrations import run_scripts

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    run_scripts(__file__)
