"""Filters on metadata and on ids, written as a plain dict.

{"kind": "contract", "region": ["EU", "UK"], "signed": {">=": "2020-01-01", "<": "2024-01-01"}}
{"$id": {"^=": "leases/"}, "from": "sales@example.com"}
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from google.protobuf.struct_pb2 import Value

from leafscar.client.values import LARGEST_EXACT_INTEGER, as_json, scalar
from leafscar.errors import InvalidArgument
from leafscar.v1 import common_pb2 as common

Filters = Mapping[str, Any] | Iterable[common.Filter]

OPERATORS = {
    "=": common.OPERATOR_EQUALS,
    "!=": common.OPERATOR_IS_NOT,
    "in": common.OPERATOR_IN,
    "<": common.OPERATOR_LESS,
    "<=": common.OPERATOR_AT_MOST,
    ">": common.OPERATOR_GREATER,
    ">=": common.OPERATOR_AT_LEAST,
    "^=": common.OPERATOR_STARTS_WITH,
}
ID_FIELD = "$id"
_SEVERAL = (list, tuple, set, frozenset)


def as_messages(filters: Filters | None) -> list[common.Filter]:
    if not isinstance(filters, Mapping):
        given = list(filters or ())
        if any(isinstance(each, str) for each in given):
            raise InvalidArgument('Write filters as a dict, such as {"year": {">=": 2020}}, and not as text.')
        return given
    messages = []
    for field, wanted in filters.items():
        if not isinstance(wanted, Mapping):
            wanted = {"in" if isinstance(wanted, _SEVERAL) else "=": wanted}
        if not wanted:
            raise InvalidArgument(f"The filter on {field!r} has no condition.")
        messages += [condition(field, operator, operand) for operator, operand in wanted.items()]
    return messages


def condition(field: str, operator: str, operand: object) -> common.Filter:
    if operator not in OPERATORS:
        raise InvalidArgument(f"There is no filter operator {operator!r}. Use one of: {' '.join(OPERATORS)}")
    is_bound = operator not in ("=", "!=", "in", "^=")
    if is_bound and isinstance(operand, Decimal) and abs(float(operand)) < LARGEST_EXACT_INTEGER:
        operand = float(operand)  # Only its size matters, so 10.50 is a number here.
    operands = as_json(operand) if isinstance(operand, _SEVERAL) else [operand]
    return common.Filter(
        field=field, operator=OPERATORS[operator], values=[_value(each) for each in operands]
    )


def _value(operand: object) -> Value:
    match value := scalar(operand):
        case bool():
            return Value(bool_value=value)
        case str():
            return Value(string_value=value)
    return Value(number_value=value)
