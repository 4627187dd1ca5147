"""What a reindex changes: the embedder, the chunks and the index of a corpus that goes on serving."""

from leafscar.migrations import run_scripts

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_scripts(__file__)
