"""What is kept outside the database: signed checkpoints, their time stamps, and what a restore must not undo."""

from leafscar.ledger.checkpoints.checkpointer import Checkpointer
from leafscar.ledger.checkpoints.published import Published, Signed
from leafscar.ledger.checkpoints.stamper import Stamper
from leafscar.ledger.checkpoints.stores import Unpublished, in_store_thread

__all__ = ["Checkpointer", "Published", "Signed", "Stamper", "Unpublished", "in_store_thread"]
