"""The queue that all replicas share. A lease only decides who tries: the primary key of `events` is the fence."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.harness.state import Run
from leafscar.ledger.postgres import Database, DatabaseUnavailable
from leafscar.record.format import short_id
from leafscar.search.runs.limits import Limits

# A run's place in the queue is how many of its user's runs are being driven or wait ahead of it, and then how many
# of its caller's do. So users take turns within a caller, and callers with each other.
_CLAIM = """
    WITH by_user AS (
        SELECT run, actor, expires, expires <= now() AS is_due,
               row_number() OVER (PARTITION BY actor, user_id ORDER BY expires <= now(), expires) AS of_user
        FROM leases WHERE token IS NOT NULL OR expires <= now()),
    by_caller AS (
        SELECT *, row_number() OVER (PARTITION BY actor ORDER BY is_due, of_user, expires) AS of_caller FROM by_user),
    queue AS (
        SELECT run, of_user, row_number() OVER (ORDER BY of_caller, expires) AS place FROM by_caller
        WHERE is_due AND run <> ALL (%(but)s))
    UPDATE leases SET token = %(token)s || run, expires = now() + make_interval(secs => %(seconds)s)
    FROM (SELECT run AS taken, token AS before FROM leases JOIN queue USING (run)
          WHERE expires <= now() AND (place <= %(unkept)s OR of_user = 1)
          ORDER BY place LIMIT %(most)s FOR UPDATE OF leases SKIP LOCKED) due
    WHERE run = taken RETURNING run, token, before IS NOT NULL"""
_RENEW = """
    WITH renewed AS (
        UPDATE leases SET expires = now() + make_interval(secs => %(seconds)s)
        WHERE run IN (SELECT run FROM leases WHERE token = ANY (%(tokens)s) FOR UPDATE SKIP LOCKED))
    SELECT token FROM leases WHERE token = ANY (%(tokens)s)"""
_RELEASE = (
    "UPDATE leases SET token = NULL, expires = now() + make_interval(secs => %s) WHERE token = ANY (%s)"
)


@dataclass(frozen=True)
class Lease:
    """A request for a lease, sent with a commit. With no token, it puts a new run in the queue."""

    token: str | None
    seconds: float
    max_per_caller: int
    max_queued: int


class Clock(NamedTuple):
    """The clock of the replica that started a run, so that all replicas agree on the run's deadline."""

    skew: float = 0

    def now(self) -> float:
        return time.time() + self.skew

    def seconds_left(self, run: Run) -> float:
        return run.deadline - self.now()


class Claimed(NamedTuple):
    run: str
    token: str
    takeover: bool
    """Whether another worker's lease on the run had expired."""


@dataclass
class Leases:
    database: Database
    limits: Limits

    def request(self, token: str | None) -> Lease:
        limits = self.limits
        return Lease(
            token, limits.lease_seconds if token else 0, limits.max_runs_per_caller, limits.max_queued
        )

    async def clock_of(self, run: Run) -> Clock:
        """For a run that may have begun on another replica. Postgres supplies the run's age."""
        query = "SELECT extract(epoch FROM clock_timestamp() - began)::float8 FROM leases WHERE run = %s"
        for (age,) in await self.database.rows(query, (run.name,)):
            return Clock(run.start.time.ToMicroseconds() / 1e6 + age - time.time())
        return Clock()

    async def claim(self, most: int, but: Collection[str]) -> list[Claimed]:
        """Of `most` free slots, it fills the kept ones only with runs whose user has none under way."""
        parameters = {
            "token": short_id(),
            "seconds": self.limits.lease_seconds,
            "but": list(but),
            "most": most,
            "unkept": most - self.limits.kept_runs,
        }
        return list(map(Claimed._make, await self.database.rows(_CLAIM, parameters)))

    async def renew(self, tokens: Collection[str]) -> set[str]:
        """Renews the leases, and returns the tokens that are still ours."""
        parameters = {"tokens": list(tokens), "seconds": self.limits.lease_seconds}
        return {token for (token,) in await self.database.rows(_RENEW, parameters)}

    async def release(self, tokens: Collection[str], for_seconds: float = 0) -> None:
        """Releases the leases. Any worker may claim their runs after `for_seconds`."""
        with suppress(DatabaseUnavailable):  # The leases will then expire.
            await self.database.execute(_RELEASE, (for_seconds, list(tokens)))

    async def end(self, run: str) -> None:
        await self.database.execute("DELETE FROM leases WHERE run = %s", (run,))
