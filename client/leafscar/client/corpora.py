"""The operations on corpora and their documents."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from leafscar.client.deadline import Deadline
from leafscar.client.ingest import IngestReport, Item, Refusal, Skipping, Terms, Upload, as_folder
from leafscar.client.runtime import Runtime
from leafscar.client.values import (
    new_id,
    several,
)
from leafscar.errors import InvalidArgument, NotFound, Unavailable
from leafscar.v1 import corpus_pb2
from leafscar.v1.common_pb2 import Chunk, Origin

if TYPE_CHECKING:
    from leafscar.readers.files import Unchanged
    from leafscar.v1.corpus_pb2_grpc import CorpusServiceAsyncStub


_PAGE = 1000
_NONE_GIVEN = "no document was given. To empty a corpus, delete it."


class CorpusOperations:
    _runtime: Runtime
    corpus_service: "CorpusServiceAsyncStub"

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
            request_id=new_id() if dry_run else request_id or new_id(),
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
        candidate: bool = False,
        on_progress: Callable[[corpus_pb2.ReindexCorpusResponse], None] | None = None,
        timeout: float | None = None,
    ) -> corpus_pb2.Corpus:
        """Brings a corpus to the service's embedder, and to an analyzer or a chunk size, while it goes on serving.

            client.reindex("contracts", chunk_tokens=512, on_progress=lambda now: print(now.done, now.total))

        After an interruption, a `timeout` included, the same call goes on from where it stopped. The counts
        that `on_progress` gets are then of what was left. With `candidate`, it only embeds the corpus for a backtest.
        """
        deadline = Deadline(timeout)
        request = corpus_pb2.ReindexCorpusRequest(
            corpus=corpus, analyzer=analyzer, chunk_tokens=_size(chunk_tokens), candidate=candidate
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
        request = corpus_pb2.SetGlossaryRequest(corpus=corpus, text=text, request_id=new_id())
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
                document_ids=ids[start : start + _PAGE], request_id=new_id()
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
