"""How well each passage answers a query, by a local cross-encoder or a rerank server."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from leafscar.errors import FailedPrecondition
from leafscar.operations.turns import in_thread
from leafscar.search.models.endpoint import Endpoint
from leafscar.search.models.onnx import OnnxModel, Tokens
from leafscar.search.models.refusals import InputRefused

Api = Literal["auto", "cohere", "tei"]

_SHORTEST_PAIR = 200  # Characters. Every model takes this much, so a refusal has another cause.
_PATIENCE_SECONDS = 5


class Reranker(Protocol):
    name: str

    async def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """One score for each text, in the texts' order. Higher is better; the scale is the model's own."""

    async def close(self) -> None: ...


class OnnxReranker:
    """A cross-encoder in this process. Making one blocks while it downloads and loads."""

    _LONGEST_PAIR = 512

    def __init__(self, name_or_folder: str | Path) -> None:
        self._model = OnnxModel(name_or_folder)
        self._model.tokenizer.enable_truncation(self._LONGEST_PAIR)
        self.name = self._model.name
        [output] = self._model.run(self._pairs("warm", ["up"]))
        if output.size > 2:
            self._model.close()
            raise FailedPrecondition(
                f"{name_or_folder} gives vectors, not scores. Name a cross-encoder as the reranker."
            )

    async def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return await self._model.map(await in_thread(self._pairs, query, texts), _relevance)

    async def close(self) -> None:
        self._model.close()

    def _pairs(self, query: str, texts: Sequence[str]) -> list[Tokens]:
        pairs = (self._model.tokenizer.encode(query, text) for text in texts)
        return [Tokens(pair.ids, pair.type_ids) for pair in pairs]


def _relevance(output: NDArray[np.float32]) -> float:
    """A cross-encoder gives one logit, or one each for "irrelevant" and "relevant"."""
    logits = output.ravel()
    return float(logits[0] if len(logits) == 1 else logits[1] - logits[0])


class HttpReranker:
    """A model behind Cohere's rerank API, which vLLM and llama.cpp share, or behind TEI's."""

    def __init__(
        self,
        base_url: str,
        model: str,
        api_key: str | None = None,
        timeout: float = 60.0,
        api: Api = "cohere",
    ) -> None:
        self.name, self._api = model, api
        self._endpoint = Endpoint("reranker", base_url, "rerank", api_key, timeout)

    async def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return await self._fitted(query, texts) if texts else []

    async def close(self) -> None:
        await self._endpoint.close()

    async def _fitted(self, query: str, texts: Sequence[str]) -> list[float]:
        """If the server refuses the longest pair, truncates all pairs. If it refuses only the batch, splits that."""
        longest = max(texts, key=len)
        size = len(query) + len(longest)
        try:
            return await self._request(query, texts)
        except InputRefused:
            if len(texts) == 1 and size <= _SHORTEST_PAIR:
                raise
        fitting = await self._size_that_fits(query, longest, size if len(texts) > 1 else size * 3 // 4)
        if fitting < size:
            return await self._fitted(*_cut(query, texts, fitting))
        middle = len(texts) // 2
        return await self._fitted(query, texts[:middle]) + await self._fitted(query, texts[middle:])

    async def _size_that_fits(self, query: str, text: str, size: int) -> int:
        while True:
            try:
                await self._request(*_cut(query, [text], size))
                return size
            except InputRefused:
                if size <= _SHORTEST_PAIR:
                    raise
                size = size * 3 // 4

    async def _request(self, query: str, texts: Sequence[str]) -> list[float]:
        endpoint, api = self._endpoint, self._api
        if api == "auto":
            api = "tei" if "max_input_length" in await endpoint.look_up(f"{endpoint.root}/info") else "cohere"
        if api == "tei":
            path, body = f"{endpoint.root}/rerank", {"query": query, "texts": list(texts), "truncate": True}
        else:
            path, body = (
                "",
                {"model": self.name, "query": query, "documents": list(texts), "top_n": len(texts)},
            )
        answer = await endpoint.post(body, path, patience=_PATIENCE_SECONDS)
        self._api = api  # Only now: a server that was down could not be recognised.
        try:
            items, key = (answer, "score") if api == "tei" else (answer["results"], "relevance_score")
            by_index = {item["index"]: float(item[key]) for item in items}
            scores = [by_index[index] for index in range(len(texts))]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise endpoint.misunderstood() from None
        if not all(map(math.isfinite, scores)):
            raise endpoint.misunderstood()
        return scores


def _cut(query: str, texts: Sequence[str], size: int) -> tuple[str, list[str]]:
    """Pairs of at most that many characters. A long query gets half."""
    query = query[: max(size // 2, size - max(map(len, texts)))]
    return query, [text[: size - len(query)] for text in texts]
