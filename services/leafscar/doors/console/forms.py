"""What someone typed or chose, and the mistake in it. A form with a mistake is shown again as it was filled in."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NamedTuple, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp
from starlette.datastructures import ImmutableMultiDict

from leafscar.errors import FailedPrecondition, InvalidArgument, LeafscarError, NotFound, ResourceExhausted
from leafscar.selectors import parse_time

T = TypeVar("T")

_CONTROLS = {
    "labels": "label",
    "users": "user",
    "filters": "metadata",
    "document_id": "document",
    "ids": "document",
    "name": "document",
    "override_retention": "override",
}
"""The control for each field of the API that has another name."""
_OVER_A_LIMIT = re.compile(r"`(?:\w+\.)*(\w+)` ((?:has|is) .*)")


class Mistake(NamedTuple):
    control: str
    """Empty if no one control is at fault."""
    message: str
    status: int

    @classmethod
    def of(cls, error: LeafscarError) -> "Mistake":
        field, message = error.field, str(error)
        if over := _OVER_A_LIMIT.fullmatch(message):
            field, message = over[1], f"The marked field {over[2]}"
        status = 409 if isinstance(error, FailedPrecondition | ResourceExhausted) else 400
        return cls(_CONTROLS.get(field, field), message, status)


@dataclass
class Form:
    """The fields of a form that was posted, or else those of the URL.

    As a context manager, it keeps any refusal that the user could mend as its `mistake`, and lets the view go on.
    """

    fields: ImmutableMultiDict[str, Any]
    mistake: Mistake | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        mendable = InvalidArgument | NotFound | FailedPrecondition | ResourceExhausted
        if isinstance(error, LeafscarError) and (error.field or isinstance(error, mendable)):
            self.mistake = self.mistake or Mistake.of(error)
            return True
        return False

    def text(self, name: str) -> str:
        """A document's id can end in a space, so that is left as it is."""
        given = str(self.fields.get(name, "")).replace("\r\n", "\n")
        return given if name == "document" else given.strip()

    def required(self, name: str, request: str) -> str:
        if not (given := self.text(name)).strip():
            raise InvalidArgument(request, field=name)
        return given

    def number(self, name: str) -> int:
        return whole_number(self.text(name) or "0", name)

    def day(self, name: str, *, end: bool = False) -> Timestamp | None:
        """The start of the day in that field, in UTC, or with `end` its end."""
        if not (given := self.text(name)):
            return None
        stamp = Timestamp()
        try:
            stamp.FromDatetime(parse_time(given, end=end))
        except InvalidArgument:
            raise InvalidArgument("Give a day such as 2026-03-01.", field=name) from None
        return stamp

    def parsed(self, name: str, parse: Callable[[Iterable[str]], T]) -> T:
        """The field as the command line's parser for that option reads it."""
        try:
            return parse(filter(None, [self.text(name)]))
        except InvalidArgument as error:
            raise InvalidArgument(str(error), field=name) from None


def whole_number(given: str, name: str) -> int:
    if not given.isdecimal() or len(given) > 9:
        raise InvalidArgument("Give a whole number, of up to nine digits.", field=name)
    return int(given)
