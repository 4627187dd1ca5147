"""Streamed file downloads."""

import time
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

import structlog
from starlette.responses import Response, StreamingResponse

from leafscar.doors.console.visit import closing
from leafscar.errors import LeafscarError

_HELD_BYTES, _HELD_SECONDS = 8 << 20, 10

logger = structlog.get_logger()


async def download(parts: AsyncIterable[Any], name: str) -> Response:
    """Buffers the start of the file, so an early failure shows an error page. A later one aborts the download."""
    held, until, rest = bytearray(), time.monotonic() + _HELD_SECONDS, aiter(parts)
    async for part in rest:
        held += part.data
        if len(held) >= _HELD_BYTES or time.monotonic() >= until:
            break

    async def pieces() -> AsyncIterator[bytes]:
        try:
            async with closing(rest):
                yield bytes(held)
                async for part in rest:
                    yield part.data
        except LeafscarError as error:
            logger.warning("a download was broken off", file=name, cause=str(error))
            raise

    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(pieces(), headers=headers, media_type="application/octet-stream")
