"""Search, grep and read, over real indexes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from psycopg.errors import UndefinedTable

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.scope import Scope
from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.harness import tools
from leafscar.harness.results import excluded_from
from leafscar.harness.state import Call, Run, document_of, index_of, snapshots_of, version_of
from leafscar.harness.tools import Candidate, Found, Invalid
from leafscar.ledger import Ledger
from leafscar.operations.telemetry import Telemetry
from leafscar.operations.turns import in_thread
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.grep import grep
from leafscar.search.retrieval.hybrid import Hybrid, Ranking, all_or_none
from leafscar.search.retrieval.indexed import Indexing
from leafscar.search.retrieval.passages import permitted
from leafscar.search.retrieval.patterns import compile_pattern
from leafscar.search.retrieval.scorer import Scorer
from leafscar.search.retrieval.subjects import Subjects
from leafscar.v1.run_facts_pb2 import TOOL_GREP_CORPUS, TOOL_READ_DOCUMENT, TOOL_SEARCH_CORPUS

_SHORT_DOCUMENT_CHUNKS = 200
_HEADROOM = {TOOL_GREP_CORPUS: tools.GREP_HITS, TOOL_READ_DOCUMENT: 40}


@dataclass(frozen=True)
class Retriever:
    ledger: Ledger
    hybrid: Hybrid
    focuser: Focuser
    subjects: Subjects
    scorer: Scorer
    embedders: Embedders
    indexing: Indexing
    telemetry: Telemetry
    reranker: str
    grep_seconds: float
    _corpora: dict[str, Corpus] = field(default_factory=dict)

    async def fetch(self, run: Run, calls: Sequence[Call], clearance: Sequence[str]) -> list[Found | Invalid]:
        """Retrieves for all of a turn's calls concurrently. No call's result depends on another's."""
        if run.started.reranker != self.reranker:
            raise FailedPrecondition("The run began with another reranker than this replica has.")
        try:
            return await self._fetch_all(run, calls, clearance)
        except UndefinedTable:  # A reindex has just moved the corpus to other vectors.
            for corpus in snapshots_of(run.started):
                self._corpora.pop(corpus, None)
            return await self._fetch_all(run, calls, clearance)

    async def _fetch_all(
        self, run: Run, calls: Sequence[Call], clearance: Sequence[str]
    ) -> list[Found | Invalid]:
        corpora = [await self._corpus(*snapshot) for snapshot in snapshots_of(run.started).items()]
        if run.started.trial.candidate:
            corpora = [await self.embedders.under_candidate(corpus) for corpus in corpora]
        scope = Scope.of(run.started, corpora, clearance)
        findings = await all_or_none(*(self._fetch(run, scope, call) for call in calls))
        if (indexed := await self.indexing.of(scope.snapshots)) != list(run.started.indexed):
            findings = [
                replace(each, indexed=indexed) if isinstance(each, Found) else each for each in findings
            ]
        found = {call: each for call, each in zip(calls, findings, strict=True) if isinstance(each, Found)}
        if chunks := [
            c.chunk for each in found.values() for c in each.candidates if c.chunk.HasField("passage")
        ]:
            own = (each for call, each in found.items() if tools.intent(call) == tools.Search(run.sought))
            gaps = await self.scorer.score(
                run, scope, chunks, next((each for each in own if isinstance(each, Ranking)), None)
            )
            return [
                replace(each, gaps=gaps) if isinstance(each, Found) and not run.seen else each
                for each in findings
            ]
        return findings

    async def _fetch(self, run: Run, scope: Scope, call: Call) -> Found | Invalid:
        with self.telemetry.stage(
            "tool", call.name if call.tool else "unknown", call_id=call.id, text=call.arguments
        ):
            match tools.intent(call):
                case tools.Search(query):
                    return await self._search(run, scope, query, earlier=run.turns[-1].calls[: call.index])
                case tools.Grep(pattern):
                    return await self._grep(run, scope, pattern)
                case tools.Read(document, around):
                    return await self._read(run, scope, document, around)
                case tools.Invalid() as invalid:
                    return invalid
            return Found([])

    async def _search(self, run: Run, scope: Scope, query: str, earlier: Sequence[Call]) -> Found:
        """Each earlier call of the turn may show chunks that this one also finds; a read, any number."""
        await self.focuser.reach(scope)
        hits = tools.most_hits(run) if self.focuser.has_long(scope.corpora) else tools.SEARCH_HITS
        headroom = sum(
            hits if call.tool == TOOL_SEARCH_CORPUS else _HEADROOM.get(call.tool, 0) for call in earlier
        )
        being_read = [each.document for each in map(tools.intent, earlier) if isinstance(each, tools.Read)]
        if scope.per_document:
            scope = replace(scope, left_out=tuple({*map(version_of, run.seen)}))
        search = partial(
            self.hybrid.search,
            excluded=run.seen,
            folded={copy for chunk in run.seen.values() for copy in chunk.copies},
            headroom=headroom,
            showable=None if being_read else hits + headroom,
            being_read=being_read,
            allow_degraded=run.started.allow_degraded,
        )
        return await self.subjects.search(run, scope, query, search)

    async def _grep(self, run: Run, scope: Scope, source: str) -> Found | Invalid:
        try:
            pattern = await in_thread(compile_pattern, source)
        except InvalidArgument as error:
            return Invalid(str(error))
        with self.telemetry.stage("retrieval", "grep"):
            return await grep(self.ledger, scope, pattern, run.pruned, self.grep_seconds)

    async def _read(
        self, run: Run, scope: Scope, document: str, around: tools.Around | None
    ) -> Found | Invalid:
        """A document that is restricted or out of scope gets the same answer as one that does not exist."""
        with self.telemetry.stage("retrieval", "read"):
            is_id = re.fullmatch(r"[1-9][0-9]{0,8}", document)
            query = "SELECT first_chunk FROM versions WHERE version = %s"
            [(start,)] = (is_id and await self.ledger.database.rows(query, (int(document),))) or [(0,)]
            wanted = around.among(start) if around else range(start, start + _SHORT_DOCUMENT_CHUNKS + 1)
            first = [f"{document}_{index}" for index in wanted]
            chunks = await permitted(self.ledger, scope, first) if is_id else []
        if not chunks:
            return Invalid(f"there is no document {document[:80]!r}. Use an id from a search result.")
        excluded = excluded_from(run, TOOL_READ_DOCUMENT)
        live = [chunk for chunk in chunks if chunk.id not in excluded]
        if around:  # The nearest come first, in case not all fit.
            return Found(
                [Candidate(c) for c in sorted(live, key=lambda c: abs(index_of(c.id) - around.chunk))]
            )
        if len(chunks) < len(first) and sum(chunk.tokens for chunk in live) <= tools.RESULT_TOKENS:
            return Found([Candidate(chunk) for chunk in live])
        best = await self.hybrid.search(
            replace(scope, version=int(document), per_document=False),
            _query_that_found(run, document),
            None,
            excluded=excluded,
            headroom=_HEADROOM[TOOL_READ_DOCUMENT],  # Small chunks take more to fill a result.
            allow_degraded=run.started.allow_degraded,
        )
        return replace(best, echoes=())

    async def _corpus(self, name: str, version: int) -> Corpus:
        """A corpus, at that version or a later one."""
        if (known := self._corpora.get(name)) is None or known.version < version:
            async with self.ledger.database.connection() as connection:
                known = self._corpora[name] = await catalog.live(connection, name)
        return known


def _query_that_found(run: Run, document: str) -> str:
    for call in run.calls():
        if document in map(document_of, call.shown) and isinstance(asked := tools.intent(call), tools.Search):
            return (call.result and call.result.content.rest) or asked.query
    return run.sought
