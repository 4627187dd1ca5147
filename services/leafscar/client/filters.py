"""Filters on metadata, written as a plain dict.

{"kind": "contract", "region": ["EU", "UK"], "signed": {">=": "2020-01-01", "<": "2024-01-01"}}
"""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from google.protobuf.struct_pb2 import Value

from leafscar.errors import InvalidArgument
from leafscar.v1 import common_pb2 as common

Filters = Mapping[str, Any] | Iterable[common.Filter]

OPERATORS = {
    "=": common.OPERATOR_EQUALS,
    "in": common.OPERATOR_IN,
    "<": common.OPERATOR_LESS,
    "<=": common.OPERATOR_AT_MOST,
    ">": common.OPERATOR_GREATER,
    ">=": common.OPERATOR_AT_LEAST,
}
_SEVERAL = (list, tuple, set, frozenset)


def as_messages(filters: Filters | None) -> list[common.Filter]:
    if not isinstance(filters, Mapping):
        return list(filters or ())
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
    operands = operand if isinstance(operand, _SEVERAL) else [operand]
    return common.Filter(
        field=field, operator=OPERATORS[operator], values=[_value(each) for each in operands]
    )


def _value(operand: object) -> Value:
    match operand:
        case bool():
            return Value(bool_value=operand)
        case int() | float():
            return Value(number_value=operand)
        case str():
            return Value(string_value=operand)
        case date():
            return Value(string_value=operand.isoformat())
    raise InvalidArgument(
        f"A filter takes strings, dates, numbers and booleans, not {type(operand).__name__}."
    )
