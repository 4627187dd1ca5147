"""A transformer encoder that runs in this process, under onnxruntime."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as failures
from tokenizers import Tokenizer

from leafscar.errors import FailedPrecondition
from leafscar.operations.turns import Turns
from leafscar.processes import cores
from leafscar.search.models.files import locate

# On one core, larger batches are no faster for each token, and they hold a thread for longer.
BATCH_TOKENS = 384

T = TypeVar("T")

_LOAD_FAILURES = (
    ValueError,
    OSError,
    failures.Fail,
    failures.InvalidArgument,
    failures.InvalidGraph,
    failures.InvalidProtobuf,
)


class Tokens(NamedTuple):
    """One input to the model, special tokens included."""

    ids: Sequence[int]
    type_ids: Sequence[int]


class OnnxModel:
    """The weights, the tokenizer, and the threads that run them.

    Each call into onnxruntime uses one core and never spins. Parallelism comes from running several
    batches at once, which wastes less CPU than splitting each matrix product.
    """

    def __init__(self, name_or_folder: str | Path) -> None:
        files = locate(name_or_folder)
        self._folder = files.folder
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self.tokenizer = Tokenizer.from_buffer(files.tokenizer.read_bytes())
            self._session = onnxruntime.InferenceSession(files.weights, options, ["CPUExecutionProvider"])
        except _LOAD_FAILURES as error:
            raise FailedPrecondition(
                f"The model {name_or_folder} cannot be loaded ({error}). Download or export it again."
            ) from error
        self.tokenizer.no_padding()  # A tokenizer's file may come with both of these on.
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a passage is text.
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._threads = ThreadPoolExecutor(cores(), thread_name_prefix="onnx")
        self._turns = Turns(cores())
        # The files give the identity, so a model keeps it when it moves from the hub's cache to a folder.
        label = Path(self.settings("config.json").get("_name_or_path") or "onnx").name
        with files.weights.open("rb") as weights:
            self.name = f"{label}@{hashlib.file_digest(weights, 'sha256').hexdigest()[:12]}"

    def settings(self, filename: str) -> dict[str, Any]:
        """One of the model's JSON files, or nothing where it has none."""
        path = self._folder / filename
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def run(self, batch: Sequence[Tokens]) -> list[NDArray[np.float32]]:
        """The model's first output for each input, with the padding taken off again. Blocks."""
        shape = (3, len(batch), max(len(row.ids) for row in batch))
        ids, type_ids, mask = np.zeros(shape, np.int64)
        for index, row in enumerate(batch):
            ids[index, : len(row.ids)] = row.ids
            type_ids[index, : len(row.ids)] = row.type_ids
            mask[index, : len(row.ids)] = 1
        feed = {"input_ids": ids, "token_type_ids": type_ids, "attention_mask": mask}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        if output.ndim < 3:  # Already one row for each input: logits, or a pooled vector.
            return list(output)
        return [states[: len(row.ids)] for states, row in zip(output, batch, strict=True)]

    async def map(self, rows: Sequence[Tokens], reduce: Callable[[NDArray[np.float32]], T]) -> list[T]:
        """`reduce` of the output for each row, in the rows' order, computed on all cores."""

        def work(batch: list[int]) -> dict[int, T]:
            outputs = self.run([rows[index] for index in batch])
            return {index: reduce(output) for index, output in zip(batch, outputs, strict=True)}

        parts = await asyncio.gather(
            *(self._turns.run(self._threads, partial(work, b)) for b in _batches(rows))
        )
        results = {index: value for part in parts for index, value in part.items()}
        return [results[index] for index in range(len(rows))]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _batches(rows: Sequence[Tokens]) -> Iterator[list[int]]:
    """Batches of row indexes of similar length, to limit padding. The longest go first, so the threads end together."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index].ids))
    start = 0
    while start < len(order):
        size = max(1, BATCH_TOKENS // len(rows[order[start]].ids))
        yield order[start : start + size]
        start += size
