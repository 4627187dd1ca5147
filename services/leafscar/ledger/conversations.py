"""Which runs make up a conversation."""

from collections import defaultdict
from collections.abc import Collection

from leafscar.ledger.postgres import Connection, rows

_EARLIER = """
    WITH RECURSIVE earlier (run, name) AS (
        SELECT name, unnest(follows) FROM runs WHERE name = ANY (%s)
        UNION SELECT run, unnest(follows) FROM earlier JOIN runs USING (name))
    SELECT run, name FROM earlier JOIN runs USING (name) ORDER BY created, name"""


async def earlier_runs(connection: Connection, runs: Collection[str]) -> defaultdict[str, list[str]]:
    """For each of the runs, all those that it follows, directly or not, oldest first."""
    earlier = defaultdict[str, list[str]](list)
    for run, name in await rows(connection, _EARLIER, (list(runs),)):
        earlier[run].append(name)
    return earlier
