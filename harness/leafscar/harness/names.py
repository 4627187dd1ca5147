"""Enum values as words, for people and for metric labels. Such a label can never contain a caller's text."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from leafscar.v1.common_pb2 import Gap


@cache
def word(enum: Any, value: int) -> str:
    """A protobuf enum's value, such as `TOOL_GREP_CORPUS`, as `grep_corpus`."""
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return str(enum.Name(value)).removeprefix(prefix).lower()


def phrase(enum: Any, value: int) -> str:
    """The same with spaces, as in `grep corpus`."""
    return word(enum, value).replace("_", " ")


def words(enum: Any) -> list[str]:
    return [word(enum, value) for value in enum.values() if value]


def not_found(gaps: Iterable[Gap]) -> str:
    """What a weak run lacks, as a sentence. Its gaps may have been erased or withheld."""
    named = [f"the {phrase(Gap.Kind, gap.kind)} “{gap.words}”" for gap in gaps if gap.words]
    return f"Nothing was found for {' or '.join(named)}." if named else "No passage fits the question well."
