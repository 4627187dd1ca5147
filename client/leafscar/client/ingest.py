"""Sends any number of documents as batches, holding only a few batches in memory."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable
from unicodedata import normalize

from leafscar.client.deadline import NO_DEADLINE, Deadline
from leafscar.client.runtime import Job, Runtime
from leafscar.client.values import as_json
from leafscar.errors import InvalidArgument, Unavailable
from leafscar.limits import LARGEST_REQUEST
from leafscar.v1 import corpus_pb2 as api
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.common_pb2 import Origin

if TYPE_CHECKING:
    from leafscar.readers import Unreadable
    from leafscar.readers.files import Unchanged
    from leafscar.v1.corpus_pb2_grpc import CorpusServiceAsyncStub

Item: TypeAlias = "api.Document | Mapping[str, Any] | Unreadable"

# Small enough that an interrupted ingest loses little work. A larger document is a batch of its own.
_BATCH_DOCUMENTS, _BATCH_BYTES = 250, 1 << 20
_LARGEST_DOCUMENT = LARGEST_REQUEST - (64 << 10)
_LONGEST_PREFIX = 1000
# A single file that is one document has nothing to delete. So one source, which owns nothing, represents them all.
_LONE_FILES = Origin(alone=True, container="lone files")
_LACKS_READERS = "a document was refused for its lack of readers."  # It may be a missing one, under a new id.
_IN_FLIGHT = 2  # One is embedded while the other is stored and indexed.


class Refusal(NamedTuple):
    """A document, or a part of one, that was not ingested."""

    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class Change(NamedTuple):
    action: Literal["add", "update", "delete"]
    id: str
    readers: tuple[str, ...]
    denied: tuple[str, ...] = ()


@dataclass
class IngestReport:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    deleted: int = 0
    refused: list[Refusal] = field(default_factory=list)
    notices: list[Refusal] = field(default_factory=list)
    """Warnings that are not failures, such as a hidden sheet, or a replacement from another source."""
    planned: list[Change] = field(default_factory=list)
    """What a dry run would change."""

    @property
    def counts(self) -> dict[str, int]:
        return {
            "added": self.added,
            "updated": self.updated,
            "unchanged": self.unchanged,
            "deleted": self.deleted,
        }

    def as_json(self) -> dict[str, Any]:
        lists = {name: getattr(self, name) for name in ("refused", "notices", "planned")}
        listed = {name: [each._asdict() for each in items] for name, items in lists.items() if items}
        return self.counts | {"refused": []} | listed


@dataclass(frozen=True)
class Terms:
    """What the caller asked of an ingest."""

    prefix: str = ""
    sync: bool = False
    dry_run: bool = False


_PLAIN = Terms()


def as_folder(prefix: str | None) -> str:
    """The prefix with a trailing slash, so that `matter-1` does not match `matter-10`."""
    if prefix is None:
        return ""
    if not prefix.strip("/ "):  # As an unset variable gives. It would let a sync reach the whole corpus.
        raise InvalidArgument("The prefix is empty. Name one, or leave the option out.")
    if len(prefix) > _LONGEST_PREFIX:
        raise InvalidArgument(f"The prefix is over the limit of {_LONGEST_PREFIX:,} characters.")
    return f"{prefix.rstrip('/')}/"


@runtime_checkable
class Skipping(Protocol):
    """What `read_paths` gives."""

    def sources(self) -> list[Origin]: ...

    def passing_over(self, fingerprints: Container[str], prefix: str) -> "Iterator[Item | Unchanged]": ...


class Upload:
    """One ingest. `on_progress` gets the number of documents done, with fractions for those under way."""

    def __init__(
        self,
        runtime: Runtime,
        service: "CorpusServiceAsyncStub",
        items: "Iterable[Item | Unchanged] | Item",
        on_progress: Callable[[float], None] | None,
        deadline: Deadline = NO_DEADLINE,
        terms: Terms = _PLAIN,
    ) -> None:
        self._runtime, self._service, self._on_progress = runtime, service, on_progress
        self._deadline, self._terms = deadline, terms
        self._batches = _batched(self._documents(_each(items)))
        self._done: dict[int, float] = {}
        self._unread: set[str] = set()
        self._gaps: dict[str, list[Refusal]] = {}
        """By id: the parts of a document that could not be read."""
        self._unchanged: set[str] = set()
        self.labelled: dict[tuple[str, str], api.Document] = {}
        """The readers and walls of what did not go in, by its file and, if that is known, its id."""
        self._overlaps = False
        """Whether another source has one of the ids that were offered."""
        self.report = IngestReport()
        self.passed_over = 0
        """The unchanged files that were not read. The thread that reads counts them."""
        self.ids: set[str] = set()
        """The id of every document that was offered, whether or not it was ingested."""
        self.sources: dict[tuple[str, str], Origin] = {}
        """One origin for each source that offered a document."""
        self.doubt = ""
        """Why a sync must delete nothing."""

    async def next_batch(self) -> list[api.Document]:
        return await self._runtime.offload(lambda: next(self._batches, []))

    async def count_as_new(self, batch: list[api.Document]) -> None:
        """In place of `send`, for a dry run on a corpus that does not exist."""
        while batch:
            for document in batch:
                self._tally(document, api.IngestOutcome(ingested=facts.INGESTED_ADDED))
            batch = await self.next_batch()

    def missing(self, held: Sequence[api.DocumentVersion]) -> list[api.DocumentVersion]:
        """The corpus's documents that a sync asks to delete. The service keeps those that belong to other sources."""
        seen = self.ids | self._unread
        return [each for each in held if each.id.startswith(self._terms.prefix) and each.id not in seen]

    def count_deleted(self, missing: Sequence[api.DocumentVersion], kept: Sequence[str]) -> None:
        spared = set(kept)
        for each in missing:
            if each.id not in spared:
                self.report.deleted += 1
                self._plan("delete", each)
        if not kept:
            return
        said = f"It kept {len(kept):,} that this source is not known to have put there, such as {kept[0][:200]!r}."
        if self._overlaps:
            remedy = "If this is a copy of their folder, use --allow-takeover once. Otherwise give each a --prefix."
            self.report.refused.append(Refusal("Sync", f"{said} {remedy}"))
        else:
            remedy = "`leafscar document delete` deletes any document."
            self.report.notices.append(Refusal("Sync", f"{said} {remedy}"))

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
        self.report.unchanged += self.passed_over
        # They were reported when the document went in.
        known = {gap for id_ in self._unchanged & self._gaps.keys() for gap in self._gaps[id_]}
        self.report.refused[:] = [each for each in self.report.refused if each not in known]

    async def narrow(self, held: Iterable[api.DocumentVersion], template: api.IngestRequest) -> None:
        """Gives the stored text of each refused file its readers and walls, in case they have changed."""
        for each in held:
            file = each.origin.container
            of_whole_file = None if each.id in self.ids else self.labelled.get((file, ""))
            if not (labelled := self.labelled.get((file, normalize("NFC", each.id)), of_whole_file)):
                continue
            document = api.Document(
                id=each.id, origin=labelled.origin, denied=labelled.denied, keeps_text=True
            )
            document.origin.file, document.origin.line = each.origin.file, each.origin.line
            if labelled.origin.line or not each.origin.line:  # Else it may have readers of its own.
                document.readers.extend(labelled.readers)
            request, number = api.IngestRequest(documents=[document]), len(self._done)
            request.MergeFrom(template)
            request.request_id = f"{template.request_id}/{number}"
            [outcome] = (await self._send(request, number)).outcomes
            if outcome.ingested == facts.INGESTED_UPDATED:
                outcome.notice = "Its earlier text stays, under the new readers and walls."
                self._tally(document, outcome)
            elif outcome.cause and each.id not in self.ids:
                self.report.refused.append(
                    Refusal(each.id, f"Its new readers and walls do not apply. {outcome.cause}")
                )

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
        self.ids.add(outcome.id)
        self._overlaps |= outcome.other_source
        if outcome.ingested == facts.INGESTED_RESTRICTED:
            self.doubt = self.doubt or _LACKS_READERS
        match outcome.ingested:
            case facts.INGESTED_ADDED:
                report.added += 1
                self._plan("add", document)
            case facts.INGESTED_UPDATED:
                report.updated += 1
                self._plan("update", document)
            case facts.INGESTED_UNCHANGED:
                report.unchanged += 1
                self._unchanged.add(document.id)
            case facts.INGESTED_ERASED if self._terms.sync:  # The file may stay in its folder for years.
                return report.notices.append(Refusal(name, outcome.cause))
            case _:
                if outcome.ingested in (facts.INGESTED_INVALID, facts.INGESTED_NEEDS_OCR):
                    self._note_labels(document, document.id)
                return report.refused.append(Refusal(name, outcome.cause))
        if outcome.notice:
            report.notices.append(Refusal(name, outcome.notice))

    def _plan(
        self, action: Literal["add", "update", "delete"], document: api.Document | api.DocumentVersion
    ) -> None:
        if self._terms.dry_run:
            self.report.planned.append(
                Change(action, document.id, tuple(document.readers), tuple(document.denied))
            )

    def _documents(self, items: "Iterable[Item | Unchanged]") -> Iterator[api.Document]:
        prefix = self._terms.prefix
        for number, item in enumerate(items, 1):
            if isinstance(item, Mapping):
                item = _from_record(item, number)
            if isinstance(item, tuple):
                self.passed_over += 1
                self._keep(item.id)
                self._note_source(item.source)
                continue
            if not isinstance(item, api.Document):
                self._note_unread(item)
                continue
            if prefix and item.id:
                item = copy(item)  # It is the caller's.
                item.id = prefix + item.id
            if item.id and item.id in self.ids:
                self.report.refused.append(Refusal(item.id, "An earlier document has the same id."))
            elif item.ByteSize() > _LARGEST_DOCUMENT:
                self.report.refused.append(Refusal(item.id, "It is too large to send. Split it."))
                self._note_labels(item, item.id)
            else:
                yield item
            self.ids.add(item.id)
            self._note_source(item.origin)

    def _note_unread(self, unread: "Unreadable") -> None:
        refusal = Refusal(unread.source, unread.cause)
        (self.report.notices if unread.notice else self.report.refused).append(refusal)
        if unread.labelled:
            self._note_labels(unread.labelled, unread.document_id and self._terms.prefix + unread.document_id)
        if unread.lacks_readers:
            self.doubt = self.doubt or _LACKS_READERS
        if unread.partial:
            self._gaps.setdefault(self._terms.prefix + unread.document_id, []).append(refusal)
        elif unread.document_id:
            self._keep(unread.document_id)
        else:
            self.doubt = "what could not be read may hold any document."

    def _note_labels(self, refused: api.Document, id_: str) -> None:
        if (file := refused.origin.container) and (refused.readers or refused.denied):
            labelled = api.Document(origin=refused.origin, readers=refused.readers, denied=refused.denied)
            self.labelled[file, normalize("NFC", id_)] = labelled

    def _keep(self, document_id: str) -> None:
        """Keeps a sync from deleting a document that is not sent."""
        id_ = self._terms.prefix + document_id
        self._unread |= {id_, normalize("NFC", id_), normalize("NFD", id_)}

    def _note_source(self, origin: Origin) -> None:
        if origin.alone and origin.file == origin.container:
            origin = _LONE_FILES
        source = (origin.folder, origin.container if origin.alone else "")
        if source not in self.sources:
            self.sources[source] = copy(origin)


def _each(items: Any) -> "Iterator[Item | Unchanged]":
    """A single document is one item. A dict is never iterated by its keys."""
    for item in items if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]:
        if isinstance(item, str | PathLike):
            raise InvalidArgument(
                'Give documents such as {"id": ..., "text": ...}. For files, give `read_paths(paths)`.'
            )
        yield item


def _from_record(record: Mapping[str, Any], number: int) -> "api.Document | Unreadable":
    """Reads a dict by the same rules as a line of JSONL."""
    from leafscar.readers import Unreadable, jsonl, labels

    fields, document_id = jsonl.known_fields(record), ""
    try:
        document_id = jsonl.id_of(fields)
        jsonl.check_other_fields(record)
        if "metadata" in fields:
            fields["metadata"] = as_json(fields["metadata"])
        for field_name in ("readers", "denied"):
            if (given := fields.get(field_name)) and isinstance(given, str | tuple | Set):
                fields[field_name] = (
                    labels.names(given, field_name) if isinstance(given, str) else list(given)
                )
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
