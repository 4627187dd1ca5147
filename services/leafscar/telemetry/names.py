"""Label values. They come from enums, so there are few of them and none is a caller's text."""

from typing import Any


def word(enum: Any, value: int) -> str:
    """A protobuf enum's value, such as `TOOL_GREP_CORPUS`, as `grep_corpus`."""
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return str(enum.Name(value)).removeprefix(prefix).lower()


def words(enum: Any) -> list[str]:
    return [word(enum, value) for value in enum.values() if value]
