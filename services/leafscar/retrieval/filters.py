"""A request's filters, as conditions on facets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.struct_pb2 import Value

from leafscar.corpus.catalog import Corpus
from leafscar.errors import InvalidArgument
from leafscar.ledger.database import Database
from leafscar.projections.facets import as_date, facet, field_facet, type_facet
from leafscar.v1 import common_pb2 as common

MAX_FILTERS = 20
MAX_VALUES = 1000

_TYPES = {"S": "strings", "N": "numbers", "D": "dates", "B": "booleans"}
_NEXT = "\x01"  # No facet holds NUL, so `facet + _NEXT` is the first string after `facet`.

Range = tuple[str, str]
"""From the first facet up to, but without, the second."""


@dataclass(frozen=True)
class Condition:
    """A document must have one of the terms, or a facet in one of the ranges."""

    terms: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()


def condition_for(filter_: common.Filter) -> Condition:
    spans = [_span(filter_.field, value) for value in filter_.values]
    if filter_.operator == common.OPERATOR_IN and 0 < len(spans) <= MAX_VALUES:
        return _any_of(spans)
    if len(spans) != 1:
        raise InvalidArgument(
            f"The filter on {filter_.field!r} needs one value, or up to {MAX_VALUES} with IN."
        )
    [(low, high)] = spans
    letter = len(field_facet(filter_.field))
    first, last = low[: letter + 1], low[:letter] + chr(ord(low[letter]) + 1)  # All values of its type.
    match filter_.operator:
        case common.OPERATOR_EQUALS:
            return _any_of(spans)
        case common.OPERATOR_LESS:
            return Condition(ranges=((first, low),))
        case common.OPERATOR_AT_MOST:
            return Condition(ranges=((first, high),))
        case common.OPERATOR_GREATER:
            return Condition(ranges=((high, last),))
        case common.OPERATOR_AT_LEAST:
            return Condition(ranges=((low, last),))
    raise InvalidArgument(f"The filter on {filter_.field!r} has no operator that the service knows.")


async def check_filters(
    database: Database, corpus: Corpus, groups: Sequence[str], filters: Sequence[common.Filter]
) -> None:
    """Refuses a filter that could match nothing because of a slip: a mistyped field, or "7" for 7."""
    if len(filters) > MAX_FILTERS:
        raise InvalidArgument(f"A request may have {MAX_FILTERS} filters.")
    query = """SELECT right(f, 1) FROM unnest(%s::text[]) AS f WHERE EXISTS (
                   SELECT FROM versions WHERE corpus = %s AND facets @> ARRAY[f]
                   AND readable(readers, own_readers, %s::text[]))"""
    for filter_ in filters:
        condition_for(filter_)
        possible = [field_facet(filter_.field) + letter for letter in _TYPES]
        held = {letter for (letter,) in await database.rows(query, (possible, corpus.id, list(groups)))}
        if not held:
            raise InvalidArgument(
                f"No document in {corpus.name} has the metadata field {filter_.field[:200]!r}."
            )
        if missing := {type_facet(filter_.field, value)[-1] for value in filter_.values} - held:
            has, lacks = (" and ".join(_TYPES[letter] for letter in sorted(side)) for side in (held, missing))
            raise InvalidArgument(f"The field {filter_.field!r} holds {has}, but the filter gives {lacks}.")


def _span(field: str, value: Value) -> Range:
    """The facets that equal a value. A date with no time stands for its whole day."""
    kind = value.WhichOneof("kind")
    if kind not in ("string_value", "number_value", "bool_value") or not math.isfinite(value.number_value):
        raise InvalidArgument(f"The filter on {field!r} takes strings, dates, numbers and booleans.")
    low = facet(field, value)
    if len(value.string_value) == len("YYYY-MM-DD") and as_date(value.string_value):
        return low, low.rpartition("T")[0] + "U"
    return low, low + _NEXT


def _any_of(spans: Sequence[Range]) -> Condition:
    terms = tuple(low for low, high in spans if high == low + _NEXT)
    return Condition(terms, tuple((low, high) for low, high in spans if high != low + _NEXT))
