"""Text to unit vectors, by a local ONNX model or an OpenAI-compatible server."""

import asyncio
import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from leafscar.models.endpoint import Endpoint, InputRefused
from leafscar.models.onnx import OnnxModel, Tokens, usable_cores

Vectors = NDArray[np.float32]

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
# What MiniLM was trained on. Its position table is longer, but quality falls beyond this.
DEFAULT_WINDOW = 256
# A mean of more says nothing in particular, and would let one query hold a core for seconds.
_QUERY_WINDOWS = 4
_SETTING = re.compile(r' (pooling|query|passage)=("(?:[^"\\]|\\.)*")')


class Embedder(Protocol):
    name: str
    """Equal names give comparable vectors. A corpus remembers it, and refuses another."""

    async def dimensions(self) -> int: ...

    async def embed_query(self, text: str) -> Vectors:
        """One unit vector."""

    async def embed_passages(self, texts: Sequence[str]) -> list[Vectors]:
        """For each text, a matrix with one unit vector for each window that it takes to read all of it."""

    async def close(self) -> None: ...


class OnnxEmbedder:
    """A sentence-transformers model in this process. Making one blocks while it downloads and loads."""

    def __init__(
        self, name_or_folder: str | Path = DEFAULT_EMBEDDER, query_prefix: str = "", passage_prefix: str = ""
    ) -> None:
        self._model = model = OnnxModel(name_or_folder)
        self._window = int(model.settings("sentence_bert_config.json").get("max_seq_length", DEFAULT_WINDOW))
        self._pools_first = bool(model.settings("1_Pooling/config.json").get("pooling_mode_cls_token"))
        self._query_frame = self._frame(query_prefix)
        self._passage_frame = self._frame(passage_prefix)
        # Queries have threads of their own, so that none waits behind the batches of an ingest.
        self._query_threads = ThreadPoolExecutor(usable_cores(), thread_name_prefix="embed-query")
        self._dimensions = len(self._embed_query("warm up"))
        pooling = "cls" if self._pools_first else ""
        self.name = _identity(model.name, pooling=pooling, query=query_prefix, passage=passage_prefix)

    async def dimensions(self) -> int:
        return self._dimensions

    async def embed_query(self, text: str) -> Vectors:
        return await asyncio.get_running_loop().run_in_executor(self._query_threads, self._embed_query, text)

    async def embed_passages(self, texts: Sequence[str]) -> list[Vectors]:
        windows = await asyncio.to_thread(lambda: [self._windows(t, self._passage_frame) for t in texts])
        vectors = iter(await self._model.map([row for rows in windows for row in rows], self._pool))
        return [np.stack(list(islice(vectors, len(rows)))) for rows in windows]

    async def close(self) -> None:
        self._query_threads.shutdown(wait=False, cancel_futures=True)
        self._model.close()

    def _embed_query(self, text: str) -> Vectors:
        rows = self._windows(text, self._query_frame)[:_QUERY_WINDOWS]
        return _unit(np.sum([self._pool(self._model.run([row])[0]) for row in rows], axis=0))

    def _pool(self, output: Vectors) -> Vectors:
        if output.ndim == 2:
            output = output[0] if self._pools_first else output.mean(axis=0)
        return _unit(output)

    def _frame(self, prefix: str) -> tuple[list[int], list[int]]:
        """The tokens before and after the text of every window: the model's special ones, and the prefix."""
        framed = self._model.tokenizer.encode("a").ids
        bare = self._encode("a")
        start = framed.index(bare[0])
        return framed[:start] + self._encode(prefix.rstrip()), framed[start + len(bare) :]

    def _windows(self, text: str, frame: tuple[list[int], list[int]]) -> list[Tokens]:
        """Windows of equal length, since a short last one would match on a few stray words."""
        head, tail = frame
        ids = self._encode(text)
        count = max(1, -(-len(ids) // max(1, self._window - len(head) - len(tail))))
        parts = (ids[len(ids) * n // count : len(ids) * (n + 1) // count] for n in range(count))
        return [Tokens(row, [0] * len(row)) for row in (head + part + tail for part in parts)]

    def _encode(self, text: str) -> list[int]:
        return list(self._model.tokenizer.encode(text, add_special_tokens=False).ids)


class HttpEmbedder:
    """A model behind an OpenAI-compatible `/v1/embeddings`."""

    _BATCH = 64
    _SHORTEST_WINDOW = 200  # Characters. Every model takes this much, so a refusal has another cause.

    def __init__(
        self,
        base_url: str,
        model: str,
        api_key: str | None = None,
        query_prefix: str = "",
        passage_prefix: str = "",
        timeout: float = 60.0,
    ) -> None:
        self.name = _identity(model, query=query_prefix, passage=passage_prefix)
        self._endpoint = Endpoint("embedder", base_url, "embeddings", api_key, timeout)
        self._model = model
        self._query_prefix = query_prefix
        self._passage_prefix = passage_prefix
        self._dimensions = 0

    async def dimensions(self) -> int:
        if not self._dimensions:
            self._dimensions = len(await self.embed_query("dimensions"))
        return self._dimensions

    async def embed_query(self, text: str) -> Vectors:
        [windows] = await self._embed([text], self._query_prefix)
        return _unit(windows.sum(axis=0))

    async def embed_passages(self, texts: Sequence[str]) -> list[Vectors]:
        matrices = []
        for start in range(0, len(texts), self._BATCH):
            matrices += await self._embed(texts[start : start + self._BATCH], self._passage_prefix)
        return matrices

    async def close(self) -> None:
        await self._endpoint.close()

    async def _embed(self, texts: Sequence[str], prefix: str) -> list[Vectors]:
        """We do not have the server's tokenizer, so we halve what it refuses: the batch, then the text."""
        try:
            return list((await self._request([prefix + text for text in texts]))[:, np.newaxis])
        except InputRefused:
            if len(texts) == 1 and len(texts[0]) <= self._SHORTEST_WINDOW:
                raise
        if len(texts) > 1:
            middle = len(texts) // 2
            return await self._embed(texts[:middle], prefix) + await self._embed(texts[middle:], prefix)
        [text] = texts
        middle = text.rfind(" ", len(text) // 3, len(text) // 2) + 1 or len(text) // 2
        return [np.concatenate(await self._embed([text[:middle], text[middle:]], prefix))]

    async def _request(self, inputs: list[str]) -> Vectors:
        answer = await self._endpoint.post(
            {"model": self._model, "input": inputs, "encoding_format": "float"}
        )
        try:
            by_index = {item["index"]: item["embedding"] for item in answer["data"]}
            vectors = np.array([by_index[index] for index in range(len(inputs))], np.float32)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise self._endpoint.misunderstood() from None
        if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
            raise self._endpoint.misunderstood()
        return _unit(vectors)


def _unit(vectors: Vectors) -> Vectors:
    norms: Vectors = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(norms, 1e-12)).astype(np.float32, copy=False)


def parts_of(name: str) -> tuple[str, tuple[str, str]]:
    """From an embedder's name: its model's, and its prefixes for queries and passages."""
    settings = {key: json.loads(text) for key, text in _SETTING.findall(name)}
    return _SETTING.sub("", name), (settings.get("query", ""), settings.get("passage", ""))


def is_local(name: str) -> bool:
    return bool(re.search(r"@[0-9a-f]{12}$", parts_of(name)[0]))


def _identity(model: str, **settings: str) -> str:
    return " ".join([model, *(f"{key}={json.dumps(value)}" for key, value in settings.items() if value)])
