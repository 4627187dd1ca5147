"""Read tables, as pure functions from events to SQL.

Appending, rebuilding and verifying all use these, so a table has one definition. `current` changes in
the transaction of the append; `audit` follows the log, a moment behind.
"""
