"""The documents that one run may find, said once for Postgres and once for OpenSearch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from leafscar.corpus.catalog import Corpus
from leafscar.harness.state import Run
from leafscar.retrieval.filters import Condition, condition_for

EVERYONE = ""
"""In the index, the one reader of a document that names none."""
STILL_VALID = 2**31 - 1

_VALID = """
    d.corpus = %(corpus)s AND d.valid_from <= %(at)s AND coalesce(d.valid_to > %(at)s, true) AND NOT d.erased"""
_PUBLIC = "d.readers = '{}' AND d.own_readers = '{}'"
_READABLE = "readable(d.readers, d.own_readers, %(groups)s::text[])"
_TERMS = "d.facets && %(terms{n})s::text[]"
_TERMS_OR_RANGES = """(d.facets && %(terms{n})s::text[] OR EXISTS (
    SELECT FROM unnest(d.facets) f, unnest(%(lows{n})s::text[], %(highs{n})s::text[]) AS r (low, high)
    WHERE f >= low COLLATE "C" AND f < high COLLATE "C"))"""


@dataclass(frozen=True)
class Scope:
    corpus: Corpus
    at: int
    """The corpus version."""
    groups: tuple[str, ...]
    conditions: tuple[Condition, ...]
    version: int | None = None
    """Narrows it to one document."""

    @classmethod
    def of(cls, run: Run, corpus: Corpus) -> Self:
        content = run.started.content
        conditions = tuple(map(condition_for, content.filters))
        return cls(corpus, run.started.corpus_version, tuple(content.groups), conditions)

    def statement(self, template: str, **parameters: Any) -> tuple[bytes, dict[str, Any]]:
        """Fills in `{visible}`, a predicate on `versions AS d`, and `{vectors}`, the corpus's table."""
        visible, ours = self._predicate
        query = template.format(visible=visible, vectors=self.corpus.vectors.as_string())
        return query.encode(), ours | parameters

    @cached_property
    def _predicate(self) -> tuple[str, dict[str, Any]]:
        clauses = [_VALID, _READABLE if self.groups else _PUBLIC]
        parameters = {
            "corpus": self.corpus.id,
            "at": self.at,
            "groups": [*self.groups],
            "version": self.version,
        }
        if self.version is not None:
            clauses.append("d.version = %(version)s")
        for n, condition in enumerate(self.conditions):
            clauses.append((_TERMS_OR_RANGES if condition.ranges else _TERMS).format(n=n))
            parameters[f"terms{n}"] = list(condition.terms)
            parameters[f"lows{n}"] = [low for low, _ in condition.ranges]
            parameters[f"highs{n}"] = [high for _, high in condition.ranges]
        return " AND ".join(clauses), parameters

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
