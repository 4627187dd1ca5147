"""Text to unit vectors, by a server. No text is truncated by the server's window, and none is paid for twice."""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from cachetools import TTLCache

from leafscar.corpus.vectors import Vectors, identity, unit
from leafscar.operations.turns import Turns
from leafscar.search.models.endpoint import Endpoint
from leafscar.search.models.refusals import InputRefused

Api = Literal["auto", "openai", "tei", "ollama"]

_SHORTEST_WINDOW = 200  # Characters. Every model takes this much, so a refusal has another cause.
_QUERY_PATIENCE_SECONDS, _PASSAGE_PATIENCE_SECONDS = 5, 900
_REQUESTS_AT_ONCE = 32
_KEPT_BYTES, _KEPT_SECONDS = 128 << 20, 900


class HttpEmbedder:
    """A model behind OpenAI's `/v1/embeddings`. On that route TEI and Ollama silently truncate a long text, so they are
    called through their own routes, which can refuse it instead."""

    def __init__(
        self,
        base_url: str,
        model: str,
        api_key: str | None = None,
        query_prefix: str = "",
        passage_prefix: str = "",
        timeout: float = 60.0,
        api: Api = "openai",
    ) -> None:
        self.name = identity(model, query=query_prefix, passage=passage_prefix)
        self._endpoint = Endpoint("embedder", base_url, "embeddings", api_key, timeout)
        self._model, self._api = model, api
        self._query_prefix, self._passage_prefix = query_prefix, passage_prefix
        self._dimensions, self._batch = 0, 64
        self._turns = Turns(_REQUESTS_AT_ONCE, keeps_room=True)
        # Caches recent vectors, for an ingest that fails after embedding and is sent again.
        self._paid_for: TTLCache[bytes, Vectors] = TTLCache(
            _KEPT_BYTES, _KEPT_SECONDS, getsizeof=lambda each: each.nbytes + 400
        )

    async def dimensions(self) -> int:
        if not self._dimensions:
            self._dimensions = len(await self.embed_query("dimensions"))
        return self._dimensions

    async def embed_query(self, text: str) -> Vectors:
        return unit((await self._windows(text, is_query=True)).sum(axis=0))

    async def embed_passages(self, texts: Sequence[str]) -> list[Vectors]:
        found = {text: kept for text in texts if (kept := self._paid_for.get(_key(text))) is not None}
        try:
            await self._embed([text for text in dict.fromkeys(texts) if text not in found], into=found)
        finally:
            self._paid_for.update({_key(text): vectors for text, vectors in found.items()})
            asyncio.get_running_loop().call_later(_KEPT_SECONDS + 1, self._paid_for.expire)
        return [found[text] for text in texts]

    async def close(self) -> None:
        await self._endpoint.close()

    async def _embed(self, texts: Sequence[str], into: dict[str, Vectors], batch: int = 0) -> None:
        """We lack the server's tokenizer, so we halve whatever it refuses: first the batch, then the text."""
        size = batch or self._batch
        for some in (texts[start : start + size] for start in range(0, len(texts), size)):
            if len(some) == 1:
                into[some[0]] = await self._windows(some[0], is_query=False)
                continue
            try:
                vectors = await self._request(some, is_query=False)
                into.update(zip(some, (each[np.newaxis].copy() for each in vectors), strict=True))
            except InputRefused:
                await self._embed(some, into, half := -(-len(some) // 2))
                if len(some) == self._batch and all(len(into[text]) == 1 for text in some):
                    self._batch = max(half, 8)  # No text was at fault.

    async def _windows(self, text: str, *, is_query: bool) -> Vectors:
        try:
            return await self._request([text], is_query=is_query)
        except InputRefused:
            if len(text) <= _SHORTEST_WINDOW:
                raise
        middle = text.rfind(" ", len(text) // 3, len(text) // 2) + 1 or len(text) // 2
        return np.concatenate(
            [await self._windows(half, is_query=is_query) for half in (text[:middle], text[middle:])]
        )

    async def _request(self, texts: Sequence[str], *, is_query: bool) -> Vectors:
        inputs = [(self._query_prefix if is_query else self._passage_prefix) + text for text in texts]
        api = await self._recognised() if self._api == "auto" else self._api
        requests: dict[Api, tuple[str, dict[str, Any]]] = {
            "openai": ("", {"model": self._model, "input": inputs, "encoding_format": "float"}),
            "tei": ("/embed", {"inputs": inputs, "truncate": False}),
            "ollama": ("/api/embed", {"model": self._model, "input": inputs, "truncate": False}),
        }
        route, body = requests[api]
        patience = _QUERY_PATIENCE_SECONDS if is_query else _PASSAGE_PATIENCE_SECONDS
        async with self._turns.turn():
            answer = await self._endpoint.post(
                body, route and self._endpoint.root + route, patience=patience, backs_off=not is_query
            )
        self._api = api  # Only now: a server that was down could not be recognised.
        try:
            vectors = np.array(_rows(api, answer, len(inputs)), np.float32)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise self._endpoint.misunderstood() from None
        if (
            vectors.ndim != 2
            or len(vectors) != len(inputs)
            or not vectors.size
            or not np.isfinite(vectors).all()
        ):
            raise self._endpoint.misunderstood()
        return unit(vectors)

    async def _recognised(self) -> Api:
        if "max_input_length" in await self._endpoint.look_up(f"{self._endpoint.root}/info"):
            return "tei"
        return (
            "ollama"
            if "version" in await self._endpoint.look_up(f"{self._endpoint.root}/api/version")
            else "openai"
        )


def _rows(api: Api, answer: Any, count: int) -> Any:
    if api != "openai":
        return answer if api == "tei" else answer["embeddings"]
    # Gemini leaves out an index of 0.
    by_index = {item.get("index", 0): item["embedding"] for item in map(dict, answer["data"])}
    return [by_index[index] for index in range(count)]


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
