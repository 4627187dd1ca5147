"""Where a client's token comes from. A function or a file lets the client outlive any one token."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from leafscar.errors import InvalidArgument, Unavailable

Source = str | Callable[[], str] | Callable[[], Awaitable[str]]


def choose(token: Source | None, file: Path | str | None) -> Source:
    """Either argument wins over both variables. Empty if there is no token."""
    if token is None and file is None:
        token, file = os.environ.get("LEAFSCAR_TOKEN"), os.environ.get("LEAFSCAR_TOKEN_FILE") or None
    if file is None:
        return token if callable(token) else _checked(token or "")
    if token:
        raise InvalidArgument("Both a token and a token file are given. Leave one out.")
    try:
        _read(path := Path(file).absolute())
    except Unavailable as error:  # A mistake, as the file has never been read.
        raise InvalidArgument(str(error)) from None
    return partial(_read, path)


def current(source: Source) -> str:
    return source if isinstance(source, str) else _given(source())


async def current_async(source: Source) -> str:
    """A plain function may wait for an identity provider, so it is called in a thread."""
    if isinstance(source, str):
        return source
    token: object = await asyncio.to_thread(source)
    return _given(await token if inspect.isawaitable(token) else token)


def _read(path: Path) -> str:
    """Whoever renews the file may leave it missing or empty for a moment, so that is worth a retry."""
    try:
        token = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise Unavailable(f"Cannot read the token file {path}: {error.strerror}.") from None
    if not token.strip():
        raise Unavailable(f"The token file {path} is empty.")
    return token


def _given(token: object) -> str:
    """With no token, the call would go on as whoever the client's certificate names."""
    if not (isinstance(token, str) and token.strip()):
        raise InvalidArgument(
            "The token function must return a token, as a string. Only AsyncClient awaits one."
        )
    return _checked(token)


def _checked(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgument("The token holds a character that no token has. Copy it again.")
    return token
