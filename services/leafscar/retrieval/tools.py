"""Search, grep and read, over real indexes."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.harness import tools
from leafscar.harness.state import Call, Run, document_of
from leafscar.harness.tools import Candidate, Found, Invalid
from leafscar.retrieval.grep import grep
from leafscar.retrieval.hybrid import Hybrid, all_or_none
from leafscar.retrieval.passages import permitted
from leafscar.retrieval.patterns import compile_pattern
from leafscar.retrieval.scope import Scope
from leafscar.v1.run_facts_pb2 import TOOL_GREP_CORPUS, TOOL_READ_DOCUMENT, TOOL_SEARCH_CORPUS

_SHORT_DOCUMENT_CHUNKS = 200
_HEADROOM = {TOOL_SEARCH_CORPUS: tools.SEARCH_HITS, TOOL_GREP_CORPUS: tools.GREP_HITS, TOOL_READ_DOCUMENT: 40}


@dataclass(frozen=True)
class Retriever:
    hybrid: Hybrid
    grep_seconds: float
    _corpora: dict[str, Corpus] = field(default_factory=dict)
    """Only what never changes of a corpus is read from here."""

    @property
    def reranker(self) -> str:
        return self.hybrid.reranker.name if self.hybrid.reranker else ""

    async def fetch(self, run: Run, calls: Sequence[Call]) -> list[Found | Invalid]:
        """Finds for all of a turn's calls at once. No call's findings depend on another's."""
        if run.started.reranker != self.reranker:
            raise FailedPrecondition("The run began with another reranker than this replica has.")
        scope = Scope.of(run, await self._corpus(run.started.corpus))
        return await all_or_none(*(self._fetch(run, scope, call) for call in calls))

    async def _fetch(self, run: Run, scope: Scope, call: Call) -> Found | Invalid:
        with self.hybrid.telemetry.stage(
            "tool", call.name if call.tool else "unknown", call_id=call.id, text=call.arguments
        ):
            match tools.intent(call):
                case tools.Search(query):
                    return await self._search(run, scope, query, earlier=run.turns[-1].calls[: call.index])
                case tools.Grep(pattern):
                    return await self._grep(run, scope, pattern)
                case tools.Read(document):
                    return await self._read(run, scope, document)
                case tools.Invalid() as invalid:
                    return invalid
            return Found([])

    async def _search(self, run: Run, scope: Scope, query: str, earlier: Sequence[Call]) -> Found:
        """Each earlier call of the turn may show chunks that this one also finds; a read, any number."""
        headroom = sum(_HEADROOM.get(call.tool, 0) for call in earlier)
        follows_read = any(call.tool == TOOL_READ_DOCUMENT for call in earlier)
        return await self.hybrid.search(
            scope,
            query,
            run.seen,
            headroom=headroom,
            showable=None if follows_read else tools.SEARCH_HITS + headroom,
            allow_degraded=run.started.allow_degraded,
        )

    async def _grep(self, run: Run, scope: Scope, source: str) -> Found | Invalid:
        try:
            pattern = await asyncio.to_thread(compile_pattern, source)
        except InvalidArgument as error:
            return Invalid(str(error))
        with self.hybrid.telemetry.stage("retrieval", "grep"):
            return await grep(self.hybrid.ledger, scope, pattern, run.pruned, self.grep_seconds)

    async def _read(self, run: Run, scope: Scope, document: str) -> Found | Invalid:
        """A document that is private, or out of scope, is answered for as one that does not exist."""
        first = [f"{document}_{index}" for index in range(_SHORT_DOCUMENT_CHUNKS + 1)]
        with self.hybrid.telemetry.stage("retrieval", "read"):
            is_id = re.fullmatch(r"[1-9][0-9]{0,8}", document)
            chunks = await permitted(self.hybrid.ledger, scope, first) if is_id else []
        if not chunks:
            return Invalid(f"there is no document {document[:80]!r}. Use an id from a search result.")
        live = [chunk for chunk in chunks if chunk.id not in run.pruned]
        if len(chunks) < len(first) and sum(chunk.tokens for chunk in live) <= tools.RESULT_TOKENS:
            return Found([Candidate(chunk) for chunk in live])
        best = await self.hybrid.search(
            replace(scope, version=int(document)),
            _query_that_found(run, document),
            run.pruned,
            allow_degraded=run.started.allow_degraded,
        )
        return replace(best, echoes=())

    async def _corpus(self, corpus_id: str) -> Corpus:
        if corpus_id not in self._corpora:
            async with self.hybrid.ledger.database.connection() as connection:
                corpus = await catalog.live(connection, corpus_id)
            corpus.check_embedder(self.hybrid.embedder)
            self._corpora[corpus_id] = corpus
        return self._corpora[corpus_id]


def _query_that_found(run: Run, document: str) -> str:
    for call in run.calls():
        if document in map(document_of, call.shown) and isinstance(asked := tools.intent(call), tools.Search):
            return asked.query
    return run.query
