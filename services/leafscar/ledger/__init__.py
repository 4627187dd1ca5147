"""The only code that knows how events and passages are stored. Other rooms go through it:

    append   `Ledger.append` and `write`; `commits` for a run's events
    read     `Ledger.events` and `history`; `stored` and `passages` by key; `log` and `tree` for proofs;
             `conversations` for the runs that a run follows
    scan     `scan`, which reads everything in flat memory
    erase    `erasing`, and `purging` for what that leaves in the files
    archive  `archive.moving`. All the above find an archived event as they do any other

Below those, `sealer` gives each event its position in the log, `projections` derives the read tables, `checkpoints`
publishes proof outside the database, and `postgres` is the pool.
"""

from leafscar.ledger.keys import Keyring
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger, check_same, requested
from leafscar.ledger.writer import Author, Writer

__all__ = ["Author", "Keyring", "Ledger", "Sealer", "Writer", "check_same", "requested"]
