"""Text to unit vectors, by a local ONNX model or, in `http_embedder`, a server."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from leafscar.corpus.vectors import Vectors, identity, unit
from leafscar.operations.turns import Turns, in_thread
from leafscar.processes import cores
from leafscar.search.models.onnx import OnnxModel, Tokens

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
# What MiniLM was trained on. Its position table is longer, but quality falls beyond this.
DEFAULT_WINDOW = 256
# A mean of more windows is too vague to match, and would let one query use a core for seconds.
_QUERY_WINDOWS = 4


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
        self._query_threads = ThreadPoolExecutor(cores(), thread_name_prefix="embed-query")
        self._query_turns = Turns(cores())
        self._dimensions = len(self._embed_query("warm up"))
        pooling = "cls" if self._pools_first else ""
        self.name = identity(model.name, pooling=pooling, query=query_prefix, passage=passage_prefix)

    async def dimensions(self) -> int:
        return self._dimensions

    async def embed_query(self, text: str) -> Vectors:
        return await self._query_turns.run(self._query_threads, partial(self._embed_query, text))

    async def embed_passages(self, texts: Sequence[str]) -> list[Vectors]:
        windows = await in_thread(lambda: [self._windows(t, self._passage_frame) for t in texts])
        vectors = iter(await self._model.map([row for rows in windows for row in rows], self._pool))
        return [np.stack(list(islice(vectors, len(rows)))) for rows in windows]

    async def close(self) -> None:
        self._query_threads.shutdown(wait=False, cancel_futures=True)
        self._model.close()

    def _embed_query(self, text: str) -> Vectors:
        rows = self._windows(text, self._query_frame)[:_QUERY_WINDOWS]
        return unit(np.sum([self._pool(self._model.run([row])[0]) for row in rows], axis=0))

    def _pool(self, output: Vectors) -> Vectors:
        if output.ndim == 2:
            output = output[0] if self._pools_first else output.mean(axis=0)
        return unit(output)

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
