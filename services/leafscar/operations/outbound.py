"""How the service calls other servers: through which proxy, and with what limit on a reply's size."""

from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from leafscar.errors import FailedPrecondition

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
MAX_REPLY_BYTES = 16_000_000


def proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY, except for NO_PROXY hosts. Plain HTTP always goes direct, because a proxy could read it."""
    if url.scheme != "https" or url.host in LOOPBACK_HOSTS or proxy_bypass(url.host or ""):
        return None
    return getproxies().get("https")


async def read_reply(response: aiohttp.ClientResponse, server: str) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > MAX_REPLY_BYTES:
            raise FailedPrecondition(
                f"{server} sent more than {MAX_REPLY_BYTES // 10**6} MB. Check the URL and the model."
            )
    return bytes(body)
