"""The documents that one run may find. Postgres decides, and OpenSearch gets the same filters for its ranking."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from psycopg import sql
from psycopg.rows import TupleRow

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.filters import Condition, condition_for
from leafscar.harness.state import snapshots_of
from leafscar.ledger.postgres import Database, int_array, text_array
from leafscar.ledger.projections.spelling import WALL
from leafscar.v1.run_facts_pb2 import RunStarted

EVERYONE = ""
"""In the index, the only reader of a public document."""
STILL_VALID = 2**31 - 1

_VALID = "(d.corpus = %(corpus{n})s AND d.valid_from <= %(at{n})s AND coalesce(d.valid_to > %(at{n})s, true))"
_READABLE = "NOT d.erased AND may_read(d, %(groups)s::text[], %(with_deleted)s)"
_TERMS = "d.facets && %(terms{n})s::text[]"
# `&&` can use the index, but compares every pair. `?|` first rules most rows out, by binary search.
_MANY_TERMS, _MANY = f"(%(keys{{n}})s::jsonb ?| d.facets AND {_TERMS})", 50
_RANGES = """EXISTS (
    SELECT FROM unnest(d.facets) f, unnest(%(lows{n})s::text[], %(highs{n})s::text[]) AS r (low, high)
    WHERE f >= low COLLATE "C" AND f < high COLLATE "C")"""
_DAYS = """EXISTS (
    SELECT FROM unnest(d.facets) f
    WHERE left(f, -length('T00:00:00.000000')) IN (SELECT unnest(%(days{n})s::text[])))"""
_LONGEST_PATTERN = 1000  # That OpenSearch takes.
_MOST_TERMS = 65_536  # Likewise.


class Snapshot(NamedTuple):
    corpus: Corpus
    at: int
    """The corpus version."""

    @property
    def index_filters(self) -> list[dict[str, Any]]:
        return [{"range": {"valid_from": {"lte": self.at}}}, {"range": {"valid_to": {"gt": self.at}}}]


@dataclass(frozen=True)
class Scope:
    snapshots: tuple[Snapshot, ...]
    clearance: Sequence[str]
    conditions: tuple[Condition, ...]
    with_deleted: bool = True
    """A run's snapshot keeps what is deleted while it runs. A run `as_of` an earlier time may not."""
    version: int | None = None
    """Narrows the scope to one document version."""
    versions: tuple[int, ...] = ()
    """Narrows the scope to a few versions, in Postgres only."""
    left_out: tuple[int, ...] = ()
    """Versions to leave out, such as the deleted ones, which an index cannot distinguish from replaced ones."""
    per_document: bool = False
    """Only the best chunk of each version is wanted."""
    names_corpora: bool = False
    """The run searches several corpora, so each chunk records its own."""

    @classmethod
    def of(cls, started: RunStarted, corpora: Iterable[Corpus], clearance: Sequence[str]) -> Self:
        """`corpora` has at least those that the run searches."""
        by_id = {corpus.id: corpus for corpus in corpora}
        conditions = tuple(map(condition_for, started.content.filters))
        with_deleted = started.with_deleted or not started.HasField("as_of")
        return cls(
            tuple(Snapshot(by_id[id_], at) for id_, at in snapshots_of(started).items()),
            clearance,
            conditions,
            with_deleted,
            per_document=started.per_document,
            names_corpora=bool(started.other_corpora),
        )

    @property
    def corpus(self) -> Corpus:
        """The first."""
        return self.snapshots[0].corpus

    @property
    def corpora(self) -> list[Corpus]:
        return [each.corpus for each in self.snapshots]

    @cached_property
    def parts(self) -> list["Scope"]:
        """A scope for each corpus."""
        return (
            [self]
            if len(self.snapshots) == 1
            else [replace(self, snapshots=(each,)) for each in self.snapshots]
        )

    def statement(self, template: str, **parameters: Any) -> tuple[bytes, dict[str, Any]]:
        """Fills in `{visible}`, a predicate on `versions AS d`, and `{vectors}`, which needs a scope of one corpus."""
        visible, ours = self._predicate
        return _filled(template, visible, self.corpus.vectors_name), ours | parameters

    async def rows(self, database: Database, template: str, **parameters: Any) -> list[TupleRow]:
        """Runs such a statement, within the corpus's share of the pool."""
        async with (
            database.share(self.corpus.id),
            database.connection() as connection,
            connection.with_settings(),
        ):
            return await connection.look_up(*self.statement(template, **parameters))

    async def deleted(self, database: Database) -> list[int]:
        """The versions that the scope leaves out only because their documents have been deleted."""
        if self.with_deleted:
            return []
        query = "SELECT d.version FROM versions d WHERE d.deleted AND {visible}"
        return [version for (version,) in await replace(self, with_deleted=True).rows(database, query)]

    async def documents(self, database: Database) -> int:
        [(count,)] = await self.rows(database, "SELECT count(*) FROM versions d WHERE {visible}")
        return int(count)

    @cached_property
    def _predicate(self) -> tuple[str, dict[str, Any]]:
        clauses = [f"({' OR '.join(_VALID.format(n=n) for n in range(len(self.snapshots)))})", _READABLE]
        parameters = {
            **{f"corpus{n}": each.corpus.id for n, each in enumerate(self.snapshots)},
            **{f"at{n}": each.at for n, each in enumerate(self.snapshots)},
            "groups": text_array(self.clearance),
            "with_deleted": self.with_deleted,
            "version": self.version,
            "among": int_array(self.versions),
            "left_out": int_array(self.left_out),
        }
        if self.left_out:
            clauses.append("d.version <> ALL (%(left_out)s::int[])")
        if self.versions:
            clauses.append("d.version = ANY (%(among)s::int[])")
        if self.version is not None:
            clauses.append("d.version = %(version)s")
        met, values = predicate_for(self.conditions)
        return " AND ".join([*clauses, met]), parameters | values

    @property
    def readers_filter(self) -> dict[str, Any]:
        walls = [name for name in self.clearance if name.startswith(WALL)]
        names = [name for name in self.clearance if not name.startswith(WALL)]
        # That field holds a version's walls too.
        readable = {
            "filter": {"terms": {"readers": [EVERYONE, *names]}},
            "must_not": {"terms": {"readers": walls}},
        }
        return {"bool": readable}

    def index_filters(self) -> list[dict[str, Any]]:
        """Those that apply in every corpus. Each snapshot has its own too."""
        filters = [self.readers_filter]
        if self.version is not None:
            filters.append({"term": {"version": self.version}})
        for start in range(0, len(self.left_out), _MOST_TERMS):
            filters.append(
                {"bool": {"must_not": {"terms": {"version": self.left_out[start : start + _MOST_TERMS]}}}}
            )
        for condition in self.conditions:
            ranges = [{"range": {"facets": {"gte": low, "lt": high}}} for low, high in condition.ranges]
            days = [{"regexp": {"facets": pattern}} for pattern in _day_patterns(condition.days)]
            ways = [{"terms": {"facets": list(condition.terms)}}, *ranges, *days]
            filters.append({"bool": {"must_not" if condition.negated else "should": ways}})
        return filters


@lru_cache(maxsize=256)
def _filled(template: str, visible: str, vectors: str) -> bytes:
    return template.format(visible=visible, vectors=sql.Identifier("vectors", vectors).as_string()).encode()


def predicate_for(conditions: Sequence[Condition]) -> tuple[str, dict[str, Any]]:
    """An SQL predicate on `versions AS d`, with its parameters."""
    clauses, parameters = [], dict[str, Any]()
    for n, condition in enumerate(conditions):
        terms = _MANY_TERMS if len(condition.terms) > _MANY else _TERMS
        ways = [terms, *([_RANGES] if condition.ranges else []), *([_DAYS] if condition.days else [])]
        clauses.append(f"{'NOT ' * condition.negated}({' OR '.join(ways)})".format(n=n))
        parameters |= {f"{name}{n}": each for name, each in condition.parameters.items()}
    return " AND ".join(clauses) or "true", parameters


def _day_patterns(days: Sequence[str]) -> Iterator[str]:
    """A range for each of a thousand days would be more clauses than OpenSearch allows."""
    if days:
        width = len("YYYY-MM-DD")
        field = re.sub(r"[^0-9A-Za-z]", r"\\\g<0>", days[0][:-width])
        room = (_LONGEST_PATTERN - len(field.encode("utf-16")) // 2 - len("()T.*")) // (width + 1)
        for start in range(0, len(days), room):
            yield f"{field}({'|'.join(day[-width:] for day in days[start : start + room])})T.*"
