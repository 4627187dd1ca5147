"""Enum values as words, for people and for metric labels. Such a label can never contain a caller's text."""

from typing import Any


def word(enum: Any, value: int) -> str:
    """A protobuf enum's value, such as `TOOL_GREP_CORPUS`, as `grep_corpus`."""
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return str(enum.Name(value)).removeprefix(prefix).lower()


def phrase(enum: Any, value: int) -> str:
    """The same with spaces, as in `grep corpus`."""
    return word(enum, value).replace("_", " ")


def words(enum: Any) -> list[str]:
    return [word(enum, value) for value in enum.values() if value]
