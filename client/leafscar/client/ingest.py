"""Sends any number of documents as batches, holding only a few batches in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from leafscar.client.deadline import NO_DEADLINE, Deadline
from leafscar.client.runtime import Job, Runtime
from leafscar.client.values import as_json, several
from leafscar.errors import InvalidArgument, Unavailable
from leafscar.v1 import corpus_pb2 as api
from leafscar.v1 import service_facts_pb2 as facts

if TYPE_CHECKING:
    from leafscar.readers import Unreadable
    from leafscar.v1.corpus_pb2_grpc import CorpusServiceAsyncStub

Item: TypeAlias = "api.Document | Mapping[str, Any] | Unreadable"

# Small enough that an interrupted ingest loses little work. A larger document is a batch of its own.
_BATCH_DOCUMENTS, _BATCH_BYTES = 250, 1 << 20
_LARGEST_DOCUMENT = 120 << 20
_IN_FLIGHT = 2  # One is embedded while the other is stored and indexed.


class Refusal(NamedTuple):
    """A document, or a part of one, that did not go in."""

    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


@dataclass
class IngestReport:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    deleted: int = 0
    refused: list[Refusal] = field(default_factory=list)


class Upload:
    """One ingest. `on_progress` gets the number of documents done, with fractions for those under way."""

    def __init__(
        self,
        runtime: Runtime,
        service: "CorpusServiceAsyncStub",
        items: "Iterable[Item] | Item",
        on_progress: Callable[[float], None] | None,
        deadline: Deadline = NO_DEADLINE,
    ) -> None:
        self._runtime, self._service, self._on_progress = runtime, service, on_progress
        self._deadline = deadline
        self._batches = _batched(self._documents(_each(items)))
        self._done: dict[int, float] = {}
        self.report = IngestReport()
        self.ids: set[str] = set()
        """Those of all that was offered, whether or not it went in."""
        self.ids_known = True
        """False once something was unreadable that might have held any id."""

    async def next_batch(self) -> list[api.Document]:
        return await self._runtime.offload(lambda: next(self._batches, []))

    async def send(self, batch: list[api.Document], template: api.IngestRequest) -> None:
        """Sends `batch` and all that follow it, each under its own request id, made from the template's."""
        flying: deque[tuple[api.IngestRequest, Job[api.IngestResponse]]] = deque()
        try:
            while batch or flying:
                if batch and len(flying) < _IN_FLIGHT:
                    following, number = await self.next_batch(), len(self._done)
                    request = api.IngestRequest(documents=batch, more=bool(following))
                    request.MergeFrom(template)
                    request.request_id = f"{template.request_id}/{number}"
                    self._done[number] = 0
                    flying.append((request, self._runtime.spawn(self._send(request, number))))
                    batch = following
                else:
                    self._tally(flying[0][0], await flying[0][1])
                    flying.popleft()
        finally:
            for _, job in flying:
                job.cancel()

    async def _send(self, request: api.IngestRequest, number: int) -> api.IngestResponse:
        async def attempt() -> api.IngestResponse:
            last = api.IngestResponse()
            async for last in self._service.Ingest(request, timeout=self._deadline.left()):
                share = 1 if last.outcomes else last.chunks_embedded / max(last.chunks_to_embed, 1)
                self._done[number] = share * len(request.documents)
                if self._on_progress:
                    self._on_progress(sum(self._done.values()))
            if not last.outcomes:
                raise Unavailable("The service ended an ingest with no outcome. Try again.")
            return last

        return await self._runtime.retry(attempt, self._deadline)

    def _tally(self, request: api.IngestRequest, response: api.IngestResponse) -> None:
        for document, outcome in zip(request.documents, response.outcomes, strict=True):
            match outcome.ingested:
                case facts.INGESTED_ADDED:
                    self.report.added += 1
                case facts.INGESTED_UPDATED:
                    self.report.updated += 1
                case facts.INGESTED_UNCHANGED:
                    self.report.unchanged += 1
                case _:
                    self.report.refused.append(Refusal(document.id[:200] or "A document", outcome.cause))

    def _documents(self, items: Iterable[Item]) -> Iterator[api.Document]:
        for number, item in enumerate(items, 1):
            if isinstance(item, Mapping):
                item = _from_record(item, number)
            if not isinstance(item, api.Document):
                self.report.refused.append(Refusal(item.source, item.cause))
                self.ids.add(item.document_id)
                self.ids_known &= bool(item.document_id)
                continue
            if item.id and item.id in self.ids:
                self.report.refused.append(Refusal(item.id, "An earlier document has the same id."))
            elif item.ByteSize() > _LARGEST_DOCUMENT:
                self.report.refused.append(Refusal(item.id, "It is too large to send. Split it."))
            else:
                yield item
            self.ids.add(item.id)


def _each(items: Any) -> Iterator[Item]:
    """A lone document is one item, and never its keys."""
    for item in items if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]:
        if isinstance(item, str | PathLike):
            raise InvalidArgument(
                'Give documents such as {"id": ..., "text": ...}. For files, give `read_paths(paths)`.'
            )
        yield item


def _from_record(record: Mapping[str, Any], number: int) -> "api.Document | Unreadable":
    """A dict is read as a line of JSONL is."""
    from leafscar.readers import Unreadable, jsonl

    # Readers of None stay, to be refused: a look-up that failed must not make a document public.
    fields, document_id = {"readers": record.get("readers", [])} | jsonl.known_fields(record), ""
    try:
        document_id = jsonl.id_of(fields)
        if "metadata" in fields:
            fields["metadata"] = as_json(fields["metadata"])
        if (readers := fields["readers"]) and isinstance(readers, str | tuple | Set):
            fields["readers"] = several(readers)
        return jsonl.to_document(fields)
    except (InvalidArgument, RecursionError) as error:
        return Unreadable(document_id or f"Document {number}", str(error), document_id)


def _batched(documents: Iterable[api.Document]) -> Iterator[list[api.Document]]:
    batch: list[api.Document] = []
    size = 0
    for document in documents:
        if batch and (len(batch) == _BATCH_DOCUMENTS or size + document.ByteSize() > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(document)
        size += document.ByteSize()
    if batch:
        yield batch
