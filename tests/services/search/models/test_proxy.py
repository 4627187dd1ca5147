import asyncio

import pytest
from yarl import URL

from leafscar.errors import Unavailable
from leafscar.operations.outbound import proxy_for
from leafscar.search.models.http_embedder import HttpEmbedder


async def test_only_https_beyond_this_machine_goes_through_the_proxy(monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "inside.invalid")
        for direct in ("http://models.invalid", "https://inside.invalid", "https://127.0.0.1"):
            assert proxy_for(URL(direct)) is None
        assert proxy_for(URL("https://models.invalid"))
        embedder = HttpEmbedder("https://models.invalid", "model")
        with pytest.raises(Unavailable):
            await embedder.embed_query("lease")
        await embedder.close()
    assert asked == [b"CONNECT models.invalid:443 HTTP/1.1\r\n"]
