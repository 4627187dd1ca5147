"""How well each passage answers a query, by a local cross-encoder or a rerank server."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from leafscar.errors import FailedPrecondition
from leafscar.models.endpoint import Endpoint
from leafscar.models.onnx import OnnxModel, Tokens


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
        return await self._model.map(await asyncio.to_thread(self._pairs, query, texts), _relevance)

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
    """A model behind vLLM's `/v1/rerank`."""

    def __init__(self, base_url: str, model: str, api_key: str | None = None, timeout: float = 60.0) -> None:
        self.name = model
        self._endpoint = Endpoint("reranker", base_url, "rerank", api_key, timeout)

    async def score(self, query: str, texts: Sequence[str]) -> list[float]:
        if not texts:
            return []
        body = {"model": self.name, "query": query, "documents": list(texts), "top_n": len(texts)}
        answer = await self._endpoint.post(body)
        try:
            by_index = {item["index"]: float(item["relevance_score"]) for item in answer["results"]}
            scores = [by_index[index] for index in range(len(texts))]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise self._endpoint.misunderstood() from None
        if not all(map(math.isfinite, scores)):
            raise self._endpoint.misunderstood()
        return scores

    async def close(self) -> None:
        await self._endpoint.close()
