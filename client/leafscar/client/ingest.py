"""Sends any number of documents as batches, holding only a few batches in memory."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from leafscar.client.deadline import NO_DEADLINE, Deadline
from leafscar.client.folders import Claim, Restricted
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


class Change(NamedTuple):
    action: Literal["add", "update", "delete"]
    id: str
    readers: tuple[str, ...]


@dataclass
class IngestReport:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    deleted: int = 0
    refused: list[Refusal] = field(default_factory=list)
    notices: list[Refusal] = field(default_factory=list)
    """What is worth knowing and is no failure, such as a hidden sheet, or a replacement from another folder."""
    planned: list[Change] = field(default_factory=list)
    """What a dry run would change."""


@dataclass(frozen=True)
class Terms:
    """What the caller asked of an ingest."""

    prefix: str = ""
    sync: bool = False
    dry_run: bool = False
    allow_public: bool = False
    allow_takeover: bool = False


_PLAIN = Terms()


class Upload:
    """One ingest. `on_progress` gets the number of documents done, with fractions for those under way.

    `restricted` lists the corpus's documents that have readers.
    """

    def __init__(
        self,
        runtime: Runtime,
        service: "CorpusServiceAsyncStub",
        items: "Iterable[Item] | Item",
        on_progress: Callable[[float], None] | None,
        deadline: Deadline = NO_DEADLINE,
        terms: Terms = _PLAIN,
        restricted: Callable[[], Awaitable[Sequence[api.DocumentVersion]]] | None = None,
    ) -> None:
        self._runtime, self._service, self._on_progress = runtime, service, on_progress
        self._deadline, self._terms, self._list_restricted = deadline, terms, restricted
        self._batches = _batched(self._documents(_each(items)))
        self._done: dict[int, float] = {}
        self._restricted: Restricted | None = None
        self._claim = Claim()
        self._twins: set[str] = set()
        self.report = IngestReport()
        self.ids: set[str] = set()
        """The id of every document that was offered, whether or not it went in."""
        self.ids_known = True
        """False once something was unreadable that might have held any id."""

    async def next_batch(self) -> list[api.Document]:
        while batch := await self._runtime.offload(lambda: next(self._batches, [])):
            if self._list_restricted and not self._restricted and any(map(_is_public_file, batch)):
                self._restricted = Restricted(await self._list_restricted())
            if batch := list(filter(self._may_go, batch)):
                break
        return batch

    async def count_as_new(self, batch: list[api.Document]) -> None:
        """In place of `send`, for a dry run on a corpus that does not exist."""
        while batch:
            for document in batch:
                self._tally(document, api.IngestOutcome(ingested=facts.INGESTED_ADDED))
            batch = await self.next_batch()

    def gone(self, held: Sequence[api.DocumentVersion]) -> list[str]:
        """What a sync deletes, out of all that the corpus holds."""
        within = [each for each in held if each.id.startswith(self._terms.prefix)]
        missing = [each for each in within if each.id not in self.ids and each.id not in self._twins]
        others = set() if self._terms.allow_takeover else self._claim.beyond(within)
        if spared := [each.id for each in missing if each.id in others]:
            cause = (
                f"It kept {len(spared):,} that came from other folders, such as {spared[0][:200]!r}. "
                "Give each folder a --prefix, or delete them with --allow-takeover."
            )
            self.report.refused.append(Refusal("Sync", cause))
        gone = [each for each in missing if each.id not in others]
        for each in gone:
            self._plan("delete", each)
        self.report.deleted = len(gone)
        return [each.id for each in gone]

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
                    request, job = flying[0]
                    for document, outcome in zip(request.documents, (await job).outcomes, strict=True):
                        self._tally(document, outcome)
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

    def _tally(self, document: api.Document, outcome: api.IngestOutcome) -> None:
        report, name = self.report, document.id[:200] or "A document"
        match outcome.ingested:
            case facts.INGESTED_ADDED:
                report.added += 1
                self._plan("add", document)
            case facts.INGESTED_UPDATED:
                report.updated += 1
                self._plan("update", document)
            case facts.INGESTED_UNCHANGED:
                report.unchanged += 1
            case facts.INGESTED_ERASED if self._terms.sync:  # The file may stay in its folder for years.
                return report.notices.append(Refusal(name, outcome.cause))
            case _:
                return report.refused.append(Refusal(name, outcome.cause))
        self._claim.accepted(document, unchanged=outcome.ingested == facts.INGESTED_UNCHANGED)
        if outcome.notice:
            report.notices.append(Refusal(name, outcome.notice))

    def _plan(
        self, action: Literal["add", "update", "delete"], document: api.Document | api.DocumentVersion
    ) -> None:
        if self._terms.dry_run:
            self.report.planned.append(Change(action, document.id, tuple(document.readers)))

    def _may_go(self, document: api.Document) -> bool:
        if not (
            twin := self._restricted and _is_public_file(document) and self._restricted.twin_of(document)
        ):
            return True
        found = f"It has readers as {twin[:200]!r}, and under this id"
        if self._terms.allow_public:
            self.report.notices.append(
                Refusal(document.id, f"{found} is open to all who may search the corpus.")
            )
            return True
        self._twins.add(twin)
        cause = (
            f"{found} would become public. Name its readers with --readers, or open it with --allow-public."
        )
        self.report.refused.append(Refusal(document.id, cause))
        return False

    def _documents(self, items: Iterable[Item]) -> Iterator[api.Document]:
        prefix = self._terms.prefix
        for number, item in enumerate(items, 1):
            if isinstance(item, Mapping):
                item = _from_record(item, number)
            if not isinstance(item, api.Document):
                (self.report.notices if item.notice else self.report.refused).append(
                    Refusal(item.source, item.cause)
                )
                self.ids.add(prefix + item.document_id)
                self.ids_known &= bool(item.document_id)
                continue
            if prefix and item.id:
                item = copy(item)  # It is the caller's.
                item.id = prefix + item.id
            if item.id and item.id in self.ids:
                self.report.refused.append(Refusal(item.id, "An earlier document has the same id."))
            elif item.ByteSize() > _LARGEST_DOCUMENT:
                self.report.refused.append(Refusal(item.id, "It is too large to send. Split it."))
            else:
                yield item
            self.ids.add(item.id)
            self._claim.offered(item)


def _is_public_file(document: api.Document) -> bool:
    return document.HasField("origin") and not document.readers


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
