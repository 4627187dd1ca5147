"""The scripted model, which can fall silent."""

import asyncio
from collections import deque

from aiohttp import web

from benchmarks.faults import texts
from tests.support.model_server import ModelServer


class Model(ModelServer):
    def __init__(self) -> None:
        super().__init__(texts.SCRIPT, delay=0.2)
        self.received = deque(maxlen=0)  # The prompts would fill the memory.
        self._silent = asyncio.Lock()

    async def silence(self, seconds: float) -> None:
        async with self._silent:
            await asyncio.sleep(seconds)

    async def _complete(self, request: web.Request) -> web.Response:
        async with self._silent:
            pass
        return await super()._complete(request)
