"""Read tables, as pure functions from events to SQL.

Appending, rebuilding and verifying all use these, so a table has one definition. `current` changes in
the transaction of the append; `audit` follows the log, a moment behind. Both are written over
`tables`, and compiled for psycopg by `statements`.
"""

from collections.abc import Sequence
from typing import Any, LiteralString

Change = tuple[LiteralString, Sequence[Any]]
