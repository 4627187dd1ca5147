"""A request's filters, as conditions on facets."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property

from cachetools import LRUCache, cached
from google.protobuf.struct_pb2 import Value

from leafscar.errors import InvalidArgument
from leafscar.ledger.postgres import as_json, text_array
from leafscar.ledger.projections.facets import (
    LONGEST,
    address_facet,
    addresses_in,
    as_date,
    as_number,
    facet,
    field_facet,
    id_facet,
    numeral_facet,
    prefix_facets,
    type_facet,
    written_day_facet,
)
from leafscar.ledger.projections.spelling import unicode_forms
from leafscar.v1 import common_pb2 as common

ID_FIELD = "$id"

_NEXT = "\x01"  # No facet holds NUL, so `facet + _NEXT` is the first string after `facet`.
EQUALITIES = (common.OPERATOR_EQUALS, common.OPERATOR_IN, common.OPERATOR_IS_NOT)

Range = tuple[str, str]
"""A half-open range of facets."""


@dataclass(frozen=True)
class Condition:
    """A document must have one of the terms, a facet in one of the ranges, or a moment in one of the days."""

    terms: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()
    days: tuple[str, ...] = ()
    """Each is a date's facet without its time."""
    negated: bool = False
    """It must have none of them."""

    @cached_property
    def parameters(self) -> dict[str, str | None]:
        """For SQL. They are packed once, because each of a run's queries sends them."""
        return {
            "terms": text_array(self.terms),
            "keys": as_json(dict.fromkeys(self.terms)),
            "lows": text_array(low for low, _ in self.ranges),
            "highs": text_array(high for _, high in self.ranges),
            "days": text_array(self.days),
        }


@cached(LRUCache(100), key=common.Filter.SerializeToString)  # Each of a run's tool calls asks again.
def condition_for(filter_: common.Filter) -> Condition:
    field, values = filter_.field, filter_.values
    for value in values:
        kind = value.WhichOneof("kind")
        if kind not in ("string_value", "number_value", "bool_value") or not math.isfinite(
            value.number_value
        ):
            raise InvalidArgument(f"The filter on {field!r} takes strings, dates, numbers and booleans.")
    if not values or (
        len(values) > 1 and filter_.operator not in (common.OPERATOR_IN, common.OPERATOR_IS_NOT)
    ):
        raise InvalidArgument(f"The filter on {field!r} needs one value, or several with IN.")
    if filter_.operator == common.OPERATOR_STARTS_WITH:
        return _starting(field, values[0])
    negated = filter_.operator == common.OPERATOR_IS_NOT
    if field == ID_FIELD:
        if filter_.operator not in EQUALITIES:
            raise InvalidArgument(f"The filter on {ID_FIELD} takes an id, several ids, or a prefix.")
        return Condition(
            terms=tuple(id_facet(id_) for value in values for id_ in unicode_forms(_as_text(value))),
            negated=negated,
        )
    if filter_.operator in EQUALITIES:
        texts = (value.string_value for value in values)
        addresses = [address_facet(field, text) for text in texts if addresses_in(text) == [text]]
        terms = (facet(field, each) for value in values if not _is_day(value) for each in _spellings(value))
        days = (facet(field, value).rpartition("T")[0] for value in values if _is_day(value))
        written = (written_day_facet(field, value.string_value) for value in values if _is_day(value))
        return Condition(terms=(*terms, *addresses, *written), days=tuple(days), negated=negated)
    day = written_day_facet(field, values[0].string_value)
    spans = _spans(field, values[0]) + [(day, day + _NEXT)] * _is_day(values[0])
    return Condition(ranges=tuple(_compared(filter_, span) for span in spans))


def _starting(field: str, value: Value) -> Condition:
    if not (prefix := value.string_value):
        raise InvalidArgument(f"The prefix for {field!r} must be a string, and not an empty one.")
    if field == ID_FIELD:
        return Condition(ranges=tuple(_all_from(id_facet(form)) for form in unicode_forms(prefix)))
    if len(prefix) > LONGEST:
        raise InvalidArgument(f"The prefix for {field!r} may have at most {LONGEST} characters.")
    return Condition(
        ranges=tuple(
            _all_from(start) for form in unicode_forms(prefix) for start in prefix_facets(field, form)
        )
    )


def _all_from(start: str) -> Range:
    """The range of facets that have this prefix."""
    stem = start.rstrip(chr(sys.maxunicode))
    following = "\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1)  # Surrogates lie between.
    return start, stem[:-1] + following


def _as_text(value: Value) -> str:
    return next(each.string_value for each in _spellings(value) if each.HasField("string_value"))


def _spellings(value: Value) -> list[Value]:
    """A value, and its equivalent of another type with the same spelling: 1234 and "1234", but not "01234"."""
    match value.WhichOneof("kind"):
        case "number_value":
            return [value, Value(string_value=_written(value.number_value))]
        case "bool_value":
            return [value, Value(string_value=str(value.bool_value).lower())]
    if (number := as_number(text := value.string_value)) is not None and _written(number) == text:
        return [value, Value(number_value=number)]
    return (
        [value, Value(bool_value=text == "true")]
        if text in ("true", "false")
        else [Value(string_value=form) for form in unicode_forms(text)]
    )


def _written(number: float) -> str:
    return str(int(number)) if number.is_integer() else repr(number)


def _spans(field: str, value: Value) -> list[Range]:
    """For each type that a value is compared with, the facets that equal it."""
    lows = [facet(field, value)]
    if _is_day(value):
        return [(lows[0], lows[0].rpartition("T")[0] + "U")]
    if value.HasField("number_value"):
        lows.append(numeral_facet(field, value.number_value))
    elif (number := as_number(value.string_value)) is not None:
        lows.append(facet(field, Value(number_value=number)))
    return [(low, low + _NEXT) for low in lows]


def _compared(filter_: common.Filter, span: Range) -> Range:
    (low, high), letter = span, len(field_facet(filter_.field))
    first, last = low[: letter + 1], low[:letter] + chr(ord(low[letter]) + 1)  # All values of its type.
    match filter_.operator:
        case common.OPERATOR_LESS:
            return first, low
        case common.OPERATOR_AT_MOST:
            return first, high
        case common.OPERATOR_GREATER:
            return high, last
        case common.OPERATOR_AT_LEAST:
            return low, last
    raise InvalidArgument(f"The filter on {filter_.field!r} has no operator that the service knows.")


def types_met(filter_: common.Filter, value: Value) -> set[str]:
    """The letters of the types that a value can match."""
    if filter_.operator in EQUALITIES and not value.HasField("number_value"):
        return set(map(type_of, _spellings(value)))
    return {low[len(field_facet(""))].upper() for low, _ in _spans("", value)}


def type_of(value: Value) -> str:
    return type_facet("", value)[-1]


def _is_day(value: Value) -> bool:
    """A date with no time stands for its whole day."""
    return len(value.string_value) == len("YYYY-MM-DD") and as_date(value.string_value) is not None
