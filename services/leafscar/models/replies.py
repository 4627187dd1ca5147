"""A bound on what a server can make us hold."""

import aiohttp

from leafscar.errors import FailedPrecondition

MAX_REPLY_BYTES = 16_000_000


async def read_reply(response: aiohttp.ClientResponse, server: str) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > MAX_REPLY_BYTES:
            raise FailedPrecondition(
                f"{server} sent more than {MAX_REPLY_BYTES // 10**6} MB. Check the URL and the model."
            )
    return bytes(body)
