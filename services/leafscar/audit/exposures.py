"""Who saw a document: the runs that were exposed to it, and the callers who opened it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents, document_key
from leafscar.errors import InvalidArgument, NotFound
from leafscar.ledger import Ledger, Sealer
from leafscar.v1.audit_pb2 import Exposure, ListExposuresRequest

# An opening with no version on record is listed for every version that existed by then.
_SEEN = """
    SELECT run, event, shown, pruned, returned, versions, coalesce(callers.name, actor),
           coalesce(users.name, user_id), created FROM (
        SELECT * FROM (
            SELECT run, '' AS event, shown, pruned, returned, versions, actor, user_id, created FROM (
                SELECT run, bool_or(shown && %(wanted)s::int[]) AS shown,
                       bool_or(pruned && %(wanted)s::int[]) AS pruned,
                       bool_or(returned && %(wanted)s::int[]) AS returned, array_agg(DISTINCT met) AS versions
                FROM exposures, unnest(CASE WHEN %(candidates)s THEN shown || passed_over ELSE shown END) AS met
                WHERE (shown && %(wanted)s::int[] {}) AND met = ANY (%(wanted)s::int[]) GROUP BY run) exposed
            JOIN runs ON name = run
            UNION ALL
            SELECT '', stream || '#' || seq, true, false, false, array_remove(ARRAY[version], NULL),
                   stream, user_id, created
            FROM openings WHERE %(opened)s AND document_key = %(key)s AND coalesce(version = ANY (%(wanted)s::int[]),
                created >= (SELECT min(created) FROM versions WHERE version = ANY (%(wanted)s::int[])))) every
        WHERE (created, run || event) < (%(time)s, %(name)s)
        ORDER BY created DESC, run || event DESC LIMIT %(limit)s) page
    LEFT JOIN callers USING (actor) LEFT JOIN users ON users.id = user_id ORDER BY created DESC, run || event DESC"""
_FIELDS = "run", "event", "shown", "pruned", "returned", "versions", "caller", "user", "create_time"


def place_of(exposure: Exposure) -> str:
    return f"{exposure.create_time.ToDatetime(UTC).isoformat()} {exposure.run}{exposure.event}"


@dataclass(frozen=True)
class Exposures:
    ledger: Ledger
    sealer: Sealer
    documents: Documents

    async def page(
        self, corpus: Corpus, asked: ListExposuresRequest, after: str, limit: int
    ) -> list[Exposure]:
        """Newest first. `after` is the `place_of` the last exposure that was listed."""
        await self.sealer.catch_up(corpus.id)
        numbers = await self.documents.numbers(corpus, asked.document_id)
        if asked.version and asked.version not in numbers:
            raise NotFound(
                f"The document has no version {asked.version}. `leafscar audit versions` lists them."
            )
        query = _SEEN.format("OR passed_over && %(wanted)s::int[]" if asked.candidates else "")
        parameters = {
            "wanted": [asked.version] if asked.version else numbers,
            "key": document_key(self.ledger.keys, corpus, asked.document_id),
            "candidates": asked.candidates,
            "opened": asked.opened,
            "limit": limit,
        }
        found = await self.ledger.database.rows(query, parameters | _place(after))
        return [Exposure(**dict(zip(_FIELDS, row, strict=True))) for row in found]


def _place(token: str) -> dict[str, object]:
    with suppress(ValueError):
        time, name = (token or "9999-01-01T00:00Z ").split(" ")
        return {"time": datetime.fromisoformat(time), "name": name}
    raise InvalidArgument("That is not a page token of this list.")
