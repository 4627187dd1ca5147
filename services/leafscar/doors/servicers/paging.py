"""Opaque page tokens, and pages that fit a client's default message limit."""

import base64
import json
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from google.protobuf.message import Message

from leafscar.errors import InvalidArgument

M = TypeVar("M", bound=Message)
K = TypeVar("K", str, int)

_USUAL_SIZE, _LARGEST_SIZE = 100, 1000
_MOST_BYTES = 3_000_000


class Paged(Protocol):
    page_size: int
    page_token: str


class Page(Generic[K]):
    """Read `limit` items that come after the key `after`, then `cut` them."""

    def __init__(self, request: Paged, start: K, most: int = _LARGEST_SIZE) -> None:
        self._size = min(request.page_size or _USUAL_SIZE, most)
        self.limit = self._size + 1  # The extra one shows whether there is a next page.
        self.after: K = start
        try:
            if request.page_token:
                self.after = json.loads(base64.urlsafe_b64decode(request.page_token))
            if type(self.after) is not type(start) or (
                isinstance(self.after, int) and not 0 <= self.after < 2**31
            ):
                raise ValueError(request.page_token)
            if b"\0" in str(self.after).encode():  # JSON can spell that, and a lone surrogate.
                raise ValueError(request.page_token)
        except (ValueError, RecursionError):
            raise InvalidArgument("That is not a page token of this list.") from None

    def cut(self, items: Sequence[M], key: Callable[[M], K]) -> tuple[list[M], str]:
        """Returns the page, and the token of the next one."""
        page: list[M] = []
        size = 0
        for item in items[: self._size]:
            size += item.ByteSize()
            if page and size > _MOST_BYTES:
                break
            page.append(item)
        if len(page) == len(items):
            return page, ""
        return page, base64.urlsafe_b64encode(json.dumps(key(page[-1])).encode()).decode()
