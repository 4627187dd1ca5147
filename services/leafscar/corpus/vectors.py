"""What every embedder has in common: unit vectors, and a name that says which vectors are comparable."""

import json
import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_SETTING = re.compile(r' (pooling|query|passage)=("(?:[^"\\]|\\.)*")')


class Embedder(Protocol):
    name: str
    """Equal names give comparable vectors. A corpus records the name, and refuses any other."""

    async def dimensions(self) -> int: ...

    async def embed_query(self, text: str) -> Vectors:
        """One unit vector."""

    async def embed_passages(self, texts: Sequence[str]) -> list[Vectors]:
        """For each text, a matrix with one unit vector for each window that it takes to read all of it."""

    async def close(self) -> None: ...


def unit(vectors: Vectors) -> Vectors:
    norms: Vectors = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(norms, 1e-12)).astype(np.float32, copy=False)


def parts_of(name: str) -> tuple[str, tuple[str, str]]:
    """Splits an embedder's name into its model's name, and its prefixes for queries and passages."""
    settings = {key: json.loads(text) for key, text in _SETTING.findall(name)}
    return _SETTING.sub("", name), (settings.get("query", ""), settings.get("passage", ""))


def is_local(name: str) -> bool:
    return bool(re.search(r"@[0-9a-f]{12}$", parts_of(name)[0]))


def identity(model: str, **settings: str) -> str:
    return " ".join([model, *(f"{key}={json.dumps(value)}" for key, value in settings.items() if value)])
