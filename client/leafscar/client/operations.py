"""The operations that both clients share. Calls that are safe to repeat are retried through a short outage.

A `timeout` is in seconds, and covers all of a call's attempts, pages and batches.
"""

import uuid
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any, cast

import grpc

from leafscar.client.deadline import Deadline, timed_out
from leafscar.client.filters import Filters, as_messages
from leafscar.client.ingest import IngestReport, Item, Refusal, Skipping, Terms, Upload, as_folder
from leafscar.client.open_run import AsyncOpenRun
from leafscar.client.runtime import Runtime
from leafscar.client.values import Citations, as_labels, as_quotes, as_time, several
from leafscar.errors import DeadlineExceeded, InvalidArgument, NotFound, Unavailable
from leafscar.v1 import corpus_pb2, corpus_pb2_grpc, search_pb2, search_pb2_grpc
from leafscar.v1.common_pb2 import Budget, Chunk, Origin, RunState, Sampling
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run

if TYPE_CHECKING:
    from leafscar.readers.files import Unchanged

OnEvent = Callable[[Event], None] | None

_PAGE = 1000
_NONE_GIVEN = "no document was given. To empty a corpus, delete it."


class Operations:
    def __init__(self, channel: object, runtime: Runtime) -> None:
        self._runtime = runtime
        self.corpus_service = corpus_pb2_grpc.CorpusServiceStub(cast(grpc.aio.Channel, channel))
        self.search_service = search_pb2_grpc.SearchServiceStub(cast(grpc.aio.Channel, channel))

    async def search(
        self,
        corpus: str,
        query: str,
        *,
        policy: str = "",
        filters: Filters | None = None,
        top_k: int = 0,
        per_document: bool = False,
        rollouts: int = 0,
        rescue: bool = False,
        allow_degraded: bool = False,
        seed: int | None = None,
        budget: Budget | None = None,
        sampling: Sampling | None = None,
        labels: Mapping[str, str] | None = None,
        purpose: str = "",
        as_of: date | None = None,
        request_id: str = "",
        on_event: OnEvent = None,
        timeout: float | None = None,
    ) -> Run:
        """Runs a search to its end, and passes each event to `on_event` once, as it is committed.

            run = client.search("contracts", "liability cap", filters={"year": {">=": 2020}}, top_k=5)

        The run outlives a lost connection, which is made again. Raises `RunFailed` or `RunCancelled`,
        whose `run` is the run's name, where it does not complete. It also outlives a `timeout`.
        `labels` and `purpose` are for the record. `as_of` searches the corpus as it stood then.
        `per_document` gives only the best passage of each document.
        """
        request = search_pb2.SearchRequest(
            corpus=corpus,
            query=query,
            policy=policy,
            request_id=request_id or _new_id(),
            filters=as_messages(filters),
            top_k=top_k,
            per_document=per_document,
            budget=budget,
            sampling=sampling,
            rollouts=rollouts,
            allow_degraded=allow_degraded,
            rescue=rescue,
            results_only=on_event is None,
            labels=as_labels(labels),
            purpose=purpose,
            as_of=as_time(as_of),
        )
        if seed is not None:
            request.sampling.seed = seed
        return await self._follow(self.search_service.Search, request, on_event, timeout)

    async def watch(
        self, run: str, *, after_seq: int = 0, on_event: OnEvent = None, timeout: float | None = None
    ) -> Run:
        """Follows a run to its end, from the event after `after_seq`."""
        request = search_pb2.WatchRunRequest(run=run, after_seq=after_seq)
        return await self._follow(self.search_service.WatchRun, request, on_event, timeout)

    async def fork(
        self,
        run: str,
        restore: Iterable[str] = (),
        *,
        turn: int = 0,
        latest: bool = False,
        request_id: str = "",
        on_event: OnEvent = None,
        timeout: float | None = None,
    ) -> Run:
        """Continues a run from `turn` as a new run, with the prunes of the chunks in `restore` undone.

        It searches the corpus as the run did or, with `latest`, as it is now.
        """
        request = search_pb2.ForkRunRequest(
            run=run, turn=turn, latest=latest, restore=several(restore), request_id=request_id or _new_id()
        )
        return await self._follow(self.search_service.ForkRun, request, on_event, timeout)

    async def get_run(self, run: str, *, timeout: float | None = None) -> Run:
        request = search_pb2.GetRunRequest(run=run)
        return (await self._runtime.call(self.search_service.GetRun, request, Deadline(timeout))).run

    async def cancel(self, run: str, *, timeout: float | None = None) -> RunState.ValueType:
        """Returns the state that the run ended in, which is not `CANCELLED` if it had ended before."""
        request = search_pb2.CancelRunRequest(run=run)
        return (await self._runtime.call(self.search_service.CancelRun, request, Deadline(timeout))).state

    async def open_run(
        self,
        corpus: str,
        query: str,
        *,
        filters: Filters | None = None,
        rescue: bool = False,
        allow_degraded: bool = False,
        budget: Budget | None = None,
        labels: Mapping[str, str] | None = None,
        purpose: str = "",
        as_of: date | None = None,
        request_id: str = "",
        timeout: float | None = None,
    ) -> AsyncOpenRun:
        """Starts a run that you drive. The same `request_id` gives the same run back, after a crash."""
        request = search_pb2.OpenRunRequest(
            corpus=corpus,
            query=query,
            request_id=request_id or _new_id(),
            filters=as_messages(filters),
            budget=budget,
            allow_degraded=allow_degraded,
            rescue=rescue,
            labels=as_labels(labels),
            purpose=purpose,
            as_of=as_time(as_of),
        )
        opened = await self._runtime.call(self.search_service.OpenRun, request, Deadline(timeout))
        return AsyncOpenRun(self._runtime, self.search_service, opened.run.name)

    async def record_answer(
        self, run: str, text: str, citations: Citations = (), *, timeout: float | None = None
    ) -> search_pb2.Answer:
        """Puts on record what your app told its user, and returns each citation's verdict.

            answer = client.record_answer(run.name, "The cap is €12 million.", {"4_0": "at €12 million"})

        A citation is a chunk id, or a pair of one and a quote. The same answer is recorded only once.
        """
        request = search_pb2.RecordAnswerRequest(run=run, text=text, citations=as_quotes(citations))
        return (await self._runtime.call(self.search_service.RecordAnswer, request, Deadline(timeout))).answer

    async def ingest(
        self,
        corpus: str,
        documents: "Iterable[Item] | Item",
        *,
        sync: bool = False,
        prefix: str | None = None,
        dry_run: bool = False,
        analyzer: str = "",
        chunk_tokens: int = 0,
        allow_erased: bool = False,
        allow_public: bool = False,
        allow_takeover: bool = False,
        clear_metadata: bool = False,
        request_id: str = "",
        on_progress: Callable[[float], None] | None = None,
        timeout: float | None = None,
    ) -> IngestReport:
        """Creates the corpus if it is new, and returns when the documents are searchable.

            report = client.ingest("contracts", read_paths(["contracts"]), sync=True)

        Takes `Document`s, dicts shaped like lines of JSONL, or what `leafscar.readers.read_paths` yields.
        Given `read_paths` itself, it reads only the files that have changed.
        What cannot go in is listed in the report's `refused`, and the rest goes in. `prefix` is a folder that
        each id is put under. With `sync`, the other documents that the same source put under it are deleted.
        A document keeps the metadata that it was given before, unless `clear_metadata`.
        `dry_run` changes nothing, and lists in `planned` what would change.
        `on_progress` may be called from another thread.
        `analyzer` and `chunk_tokens` set up a new corpus, and one that exists must agree with them.
        """
        deadline = Deadline(timeout)
        terms = Terms(as_folder(prefix), sync, dry_run)
        wanted = corpus_pb2.CreateCorpusRequest(
            name=corpus, analyzer=analyzer, chunk_tokens=_size(chunk_tokens)
        )
        items: Iterable[Item | Unchanged] | Item = documents
        if isinstance(documents, Skipping):
            # A repeated request must have the same batches, and the other two change even an unchanged file.
            reads_all = request_id or allow_takeover or clear_metadata
            known = () if reads_all else await self._fingerprints(corpus, documents.sources(), deadline)
            items = documents.passing_over(known, terms.prefix)
        upload = Upload(self._runtime, self.corpus_service, items, on_progress, deadline, terms)
        first = await upload.next_batch()
        is_empty = not (first or upload.passed_over)
        if sync and is_empty:  # A share that is not mounted looks like an empty folder.
            why = "none could go in." if upload.report.refused else _NONE_GIVEN
            upload.report.refused.append(Refusal("Sync", f"Nothing was deleted, because {why}"))
        is_refused = bool(upload.report.refused) and is_empty  # A mistyped path leaves no corpus behind.
        if is_refused and not upload.labelled:
            return upload.report
        if not await self._ensure_corpus(wanted, deadline, create=not (dry_run or is_refused)):
            await upload.count_as_new(first)
            return upload.report
        template = corpus_pb2.IngestRequest(
            corpus=corpus,
            request_id=_new_id() if dry_run else request_id or _new_id(),
            allow_erased=allow_erased,
            allow_public=allow_public,
            allow_takeover=allow_takeover,
            dry_run=dry_run,
            clear_metadata=clear_metadata,
            sync=sync,
        )
        await upload.send(first, template)
        if upload.labelled:
            await upload.narrow(await self.documents(corpus, timeout=deadline.left()), template)
        if is_refused:
            return upload.report
        if sync and upload.doubt:
            upload.report.refused.append(Refusal("Sync", f"Nothing was deleted, because {upload.doubt}"))
        elif sync:
            missing = upload.missing(await self.documents(corpus, timeout=deadline.left()))
            scope = corpus_pb2.DeleteDocumentsRequest(
                corpus=corpus, sources=upload.sources.values(), allow_takeover=allow_takeover, dry_run=dry_run
            )
            upload.count_deleted(missing, await self._delete(scope, [each.id for each in missing], deadline))
        return upload.report

    async def reindex(
        self,
        corpus: str,
        *,
        analyzer: str = "",
        chunk_tokens: int = 0,
        on_progress: Callable[[corpus_pb2.ReindexCorpusResponse], None] | None = None,
        timeout: float | None = None,
    ) -> corpus_pb2.Corpus:
        """Brings a corpus to the service's embedder, and to an analyzer or a chunk size, while it goes on serving.

            client.reindex("contracts", chunk_tokens=512, on_progress=lambda now: print(now.done, now.total))

        After an interruption, a `timeout` included, the same call goes on from where it stopped. The counts
        that `on_progress` gets are then of what was left.
        """
        deadline = Deadline(timeout)
        request = corpus_pb2.ReindexCorpusRequest(
            corpus=corpus, analyzer=analyzer, chunk_tokens=_size(chunk_tokens)
        )

        async def attempt() -> corpus_pb2.Corpus:
            update = corpus_pb2.ReindexCorpusResponse()
            async for update in self.corpus_service.ReindexCorpus(request, timeout=deadline.left()):
                self._runtime.heard()
                if on_progress and update.stage:
                    on_progress(update)
            if not update.HasField("corpus"):
                raise Unavailable("The service ended the stream before the reindex did. Run it again.")
            return update.corpus

        return await self._runtime.retry(attempt, deadline)

    async def corpora(self, *, timeout: float | None = None) -> list[corpus_pb2.Corpus]:
        pages = await self._pages(self.corpus_service.ListCorpora, corpus_pb2.ListCorporaRequest(), timeout)
        return [corpus for page in pages for corpus in page.corpora]

    async def get_corpus(self, corpus: str, *, timeout: float | None = None) -> corpus_pb2.Corpus:
        request = corpus_pb2.GetCorpusRequest(corpus=corpus)
        return (await self._runtime.call(self.corpus_service.GetCorpus, request, Deadline(timeout))).corpus

    async def glossary(
        self, corpus: str, *, version: int = 0, timeout: float | None = None
    ) -> corpus_pb2.Glossary:
        """The glossary that is in force or, for an auditor, an earlier version."""
        request = corpus_pb2.GetGlossaryRequest(corpus=corpus, version=version)
        return (
            await self._runtime.call(self.corpus_service.GetGlossary, request, Deadline(timeout))
        ).glossary

    async def set_glossary(
        self, corpus: str, text: str, *, timeout: float | None = None
    ) -> corpus_pb2.Glossary:
        """Replaces a corpus's glossary. An empty text removes it.

        client.set_glossary("policies", "wfh; home office = remote working")
        """
        request = corpus_pb2.SetGlossaryRequest(corpus=corpus, text=text, request_id=_new_id())
        return (
            await self._runtime.call(self.corpus_service.SetGlossary, request, Deadline(timeout))
        ).glossary

    async def delete_corpus(self, corpus: str, *, timeout: float | None = None) -> None:
        """Deletes a corpus. Its documents and runs stay on record."""
        request = corpus_pb2.DeleteCorpusRequest(corpus=corpus)
        await self.corpus_service.DeleteCorpus(request, timeout=Deadline(timeout).left())

    async def documents(
        self, corpus: str, *, timeout: float | None = None
    ) -> list[corpus_pb2.DocumentVersion]:
        request = corpus_pb2.ListDocumentsRequest(corpus=corpus, page_size=_PAGE)
        pages = await self._pages(self.corpus_service.ListDocuments, request, timeout)
        return [document for page in pages for document in page.documents]

    async def get_document(
        self, corpus: str, document_id: str, *, version: int = 0, timeout: float | None = None
    ) -> corpus_pb2.GetDocumentResponse:
        """Returns that version of a document, or else the current one, with all its chunks."""
        request = corpus_pb2.GetDocumentRequest(corpus=corpus, document_id=document_id, version=version)
        pages = await self._pages(self.corpus_service.GetDocument, request, timeout)
        if len({page.document.version for page in pages}) > 1:
            raise Unavailable("The document changed while it was being read. Try again.")
        chunks: list[Chunk] = [chunk for page in pages for chunk in page.chunks]
        return corpus_pb2.GetDocumentResponse(document=pages[0].document, chunks=chunks)

    async def delete_documents(
        self, corpus: str, document_ids: Iterable[str], *, timeout: float | None = None
    ) -> None:
        """Removes documents from searches. Runs that saw them still replay. To remove the text, erase them."""
        ids = list(dict.fromkeys(several(document_ids)))
        await self._delete(corpus_pb2.DeleteDocumentsRequest(corpus=corpus), ids, Deadline(timeout))

    async def _delete(
        self, template: corpus_pb2.DeleteDocumentsRequest, ids: list[str], deadline: Deadline
    ) -> list[str]:
        """Returns the ids that the service kept."""
        kept: list[str] = []
        for start in range(0, len(ids), _PAGE):
            request = corpus_pb2.DeleteDocumentsRequest(
                document_ids=ids[start : start + _PAGE], request_id=_new_id()
            )
            request.MergeFrom(template)
            kept += (await self._runtime.call(self.corpus_service.DeleteDocuments, request, deadline)).kept
        return kept

    async def _fingerprints(self, corpus: str, sources: Sequence[Origin], deadline: Deadline) -> set[str]:
        known: set[str] = set()
        with suppress(NotFound):
            for start in range(0, len(sources), _PAGE):
                request = corpus_pb2.ListFingerprintsRequest(corpus=corpus, page_size=_PAGE)
                for each in sources[start : start + _PAGE]:
                    request.sources.add(folder=each.folder, container=each.container, alone=each.alone)
                for page in await self._pages(self.corpus_service.ListFingerprints, request, deadline.left()):
                    known.update(each.value for each in page.fingerprints)
        return known

    async def _ensure_corpus(
        self, wanted: corpus_pb2.CreateCorpusRequest, deadline: Deadline, *, create: bool
    ) -> bool:
        """Returns whether the corpus exists now."""
        try:
            corpus = await self.get_corpus(wanted.name, timeout=deadline.left())
        except NotFound:
            if not create:
                return False
            corpus = (await self._runtime.call(self.corpus_service.CreateCorpus, wanted, deadline)).corpus
        remedy = f"To change that, run `leafscar corpus reindex {corpus.name}"
        if wanted.analyzer not in ("", corpus.analyzer):
            raise InvalidArgument(
                f"{corpus.name} has the analyzer {corpus.analyzer}. {remedy} --analyzer {wanted.analyzer}`."
            )
        if wanted.chunk_tokens not in (0, corpus.chunk_tokens):
            raise InvalidArgument(
                f"{corpus.name} has chunks of {corpus.chunk_tokens} tokens. "
                f"{remedy} --chunk-tokens {wanted.chunk_tokens}`."
            )
        return True

    async def _follow(
        self,
        method: Callable[..., AsyncIterable[Any]],
        request: Any,
        on_event: OnEvent,
        timeout: float | None,
    ) -> Run:
        seen, name, deadline = 0, "", Deadline(timeout)

        async def attempt() -> Run:
            nonlocal seen, name
            run: Run | None = None
            async for update in method(request, timeout=deadline.left()):
                self._runtime.heard()
                if update.HasField("run"):
                    run = update.run
                elif update.event.seq > seen:
                    seen, name = update.event.seq, update.event.stream
                    if on_event:
                        on_event(update.event)
            if run is None:
                raise Unavailable("The service ended the stream before the run did. Try again.")
            return run

        try:
            return await self._runtime.retry(attempt, deadline)
        except DeadlineExceeded as error:
            if not name:
                raise
            raise timed_out(f"{name} goes on: watch it, or cancel it.", run=name) from error
        except Unavailable as error:
            if not name:
                raise
            raise type(error)(f"{error} {name} is on record: watch it, or cancel it.", run=name) from error

    async def _pages(
        self, method: Callable[..., Awaitable[Any]], request: Any, timeout: float | None
    ) -> list[Any]:
        pages, deadline = [], Deadline(timeout)
        while True:
            pages.append(await self._runtime.call(method, request, deadline))
            if not pages[-1].next_page_token:
                return pages
            request.page_token = pages[-1].next_page_token


def _size(chunk_tokens: int) -> int:
    """The service checks the range. This refuses only a value that the request's field cannot hold."""
    if not 0 <= chunk_tokens < 2**32:
        raise InvalidArgument(f"A chunk cannot have {chunk_tokens} tokens.")
    return chunk_tokens


def _new_id() -> str:
    return uuid.uuid4().hex
