"""Release 0.1.0's path to these two."""

from leafscar.ledger.descriptions import describe
from leafscar.record.summary import summarise

__all__ = ["describe", "summarise"]
