"""The names of the ledger's streams."""

import re

SERVICE_STREAMS = "access", "archive", "changes", "log", "purges", "releases", "verifications"
"""Each of these exists once. The name of any other stream has an id in it."""

STREAM = re.compile(
    "|".join(SERVICE_STREAMS)
    + r"|(runs|answers|feedback|callers|users|corpora)/[a-z2-7]{20}(/retention|/reviews|/backtests)?"
)
