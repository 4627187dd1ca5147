"""The documents that one run may find, said once for Postgres and once for OpenSearch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from psycopg import sql

from leafscar.corpus.catalog import Corpus
from leafscar.harness.state import Run
from leafscar.retrieval.filters import Condition, condition_for

_VALID = sql.SQL("""
    d.corpus = %(corpus)s AND d.valid_from <= %(at)s AND coalesce(d.valid_to > %(at)s, true) AND NOT d.erased
    AND (d.readers = '{}' OR d.readers && %(groups)s::text[])""")
_CONDITION = sql.SQL("""(d.facets && {terms}::text[] OR EXISTS (
    SELECT FROM unnest(d.facets) f, unnest({lows}::text[], {highs}::text[]) AS r (low, high)
    WHERE f >= low COLLATE "C" AND f < high COLLATE "C"))""")
_TERMS = sql.SQL("d.facets && {terms}::text[]")


@dataclass(frozen=True)
class Scope:
    corpus: Corpus
    at: int
    """The corpus version."""
    groups: Sequence[str]
    conditions: Sequence[Condition]
    version: int | None = None
    """Narrows it to one document."""

    @classmethod
    def of(cls, run: Run, corpus: Corpus) -> Self:
        content = run.started.content
        conditions = [condition_for(filter_) for filter_ in content.filters]
        return cls(corpus, run.started.corpus_version, list(content.groups), conditions)

    def where(self) -> tuple[sql.Composable, dict[str, Any]]:
        """A predicate on `versions AS d`, and its parameters."""
        clauses: list[sql.Composable] = [_VALID]
        parameters = {"corpus": self.corpus.id, "at": self.at, "groups": self.groups, "version": self.version}
        if self.version is not None:
            clauses.append(sql.SQL("d.version = %(version)s"))
        for at, condition in enumerate(self.conditions):
            values = {
                "terms": list(condition.terms),
                "lows": [low for low, _ in condition.ranges],
                "highs": [high for _, high in condition.ranges],
            }
            parameters |= {f"{name}{at}": value for name, value in values.items()}
            placeholders = {name: sql.Placeholder(f"{name}{at}") for name in values}
            clauses.append((_CONDITION if condition.ranges else _TERMS).format(**placeholders))
        return sql.SQL(" AND ").join(clauses), parameters

    def index_filters(self) -> list[dict[str, Any]]:
        filters: list[dict[str, Any]] = [
            {"range": {"valid_from": {"lte": self.at}}},
            {"range": {"valid_to": {"gt": self.at}}},
            {"terms": {"readers": [EVERYONE, *self.groups]}},
        ]
        if self.version is not None:
            filters.append({"term": {"version": self.version}})
        for condition in self.conditions:
            ranges = [{"range": {"facets": {"gte": low, "lt": high}}} for low, high in condition.ranges]
            filters.append({"bool": {"should": [{"terms": {"facets": list(condition.terms)}}, *ranges]}})
        return filters


EVERYONE = ""
"""In the index, the one reader of a document that names none."""
STILL_VALID = 2**31 - 1
