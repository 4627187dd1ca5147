"""The servers that a database's URL names, in the order in which to try them."""

import time

from psycopg import pq
from psycopg.conninfo import conninfo_attempts_async, conninfo_to_dict, make_conninfo

# Left to itself, libpq waits for a vanished host as long as the kernel does: two hours, if the query was sent.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}

_last_failure: dict[str, float] = {}  # By server.


async def servers_of(url: str) -> list[str]:
    """A connection string for each address of each host. Names are looked up anew each time.

    The server that failed last comes last. Otherwise a vanished host would delay every connection to the next.
    """
    in_environment = {each.keyword.decode() for each in pq.Conninfo.get_defaults() if each.val}
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in in_environment}
    attempts = await conninfo_attempts_async({**defaults, **conninfo_to_dict(url)})
    servers = [make_conninfo("", **attempt) for attempt in attempts]
    return sorted(servers, key=lambda server: _last_failure.get(server, 0))


def note_failure(server: str) -> None:
    _last_failure[server] = time.monotonic()
