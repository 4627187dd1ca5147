"""A run whose tools are called by an agent of your own."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from leafscar.client.deadline import Deadline
from leafscar.client.runtime import Runtime
from leafscar.client.values import new_id, several
from leafscar.v1 import search_pb2 as api
from leafscar.v1.common_pb2 import Citation

if TYPE_CHECKING:
    from leafscar.v1.search_pb2_grpc import SearchServiceAsyncStub

ToolResult = api.ExecuteToolResponse


class AsyncOpenRun:
    """A run that you drive. A repeated `call_id` only gets the recorded result. `reasoning` is recorded."""

    def __init__(self, runtime: Runtime, service: "SearchServiceAsyncStub", name: str) -> None:
        self._runtime, self._service, self.name = runtime, service, name

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        call_id: str = "",
        reasoning: str = "",
        timeout: float | None = None,
    ) -> ToolResult:
        """Passes on a call as a model made it. Give the model the result's `text`."""
        call_id = call_id or new_id()
        request = api.ExecuteToolRequest(run=self.name, call_id=call_id, tool=tool, reasoning=reasoning)
        request.arguments.update(arguments)
        return await self._runtime.call(self._service.ExecuteTool, request, Deadline(timeout))

    async def search(
        self, query: str, *, call_id: str = "", reasoning: str = "", timeout: float | None = None
    ) -> ToolResult:
        return await self.call(
            "search_corpus", {"query": query}, call_id=call_id, reasoning=reasoning, timeout=timeout
        )

    async def grep(
        self, pattern: str, *, call_id: str = "", reasoning: str = "", timeout: float | None = None
    ) -> ToolResult:
        return await self.call(
            "grep_corpus", {"pattern": pattern}, call_id=call_id, reasoning=reasoning, timeout=timeout
        )

    async def read(
        self,
        chunk_id: str,
        *,
        around: int | None = None,
        call_id: str = "",
        reasoning: str = "",
        timeout: float | None = None,
    ) -> ToolResult:
        """Reads the document that a chunk is part of or, with `around`, just that many chunks on each side."""
        arguments = {"doc_id": chunk_id} | ({} if around is None else {"around": around})
        return await self.call(
            "read_document", arguments, call_id=call_id, reasoning=reasoning, timeout=timeout
        )

    async def prune(
        self, *chunk_ids: str, call_id: str = "", reasoning: str = "", timeout: float | None = None
    ) -> ToolResult:
        return await self.call(
            "prune_chunks", {"chunk_ids": [*chunk_ids]}, call_id=call_id, reasoning=reasoning, timeout=timeout
        )

    async def close(
        self,
        answer: Iterable[str] | Mapping[str, str] = (),
        *,
        reasoning: str = "",
        timeout: float | None = None,
    ) -> api.Run:
        """Ends the run. `answer` is chunk ids, best first, or a dict from those to justifications."""
        reasons = answer if isinstance(answer, Mapping) else dict.fromkeys(several(answer), "")
        citations = [Citation(id=chunk_id, justification=why) for chunk_id, why in reasons.items()]
        request = api.CloseRunRequest(run=self.name, answer=citations, reasoning=reasoning)
        return (await self._runtime.call(self._service.CloseRun, request, Deadline(timeout))).run
