"""Embedding the query is the slowest part of a search, so it starts while the gate checks the request."""

import asyncio
from contextlib import suppress

from google.protobuf.message import Message

from leafscar.corpus.catalog import Corpus
from leafscar.errors import LeafscarError
from leafscar.search.policies.base import Policies
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.query_vectors import QueryVectors
from leafscar.v1.search_pb2 import SearchRequest


class Prefetcher:
    def __init__(self, policies: Policies, focuser: Focuser, query_vectors: QueryVectors) -> None:
        self._policies, self._focuser, self._query_vectors = policies, focuser, query_vectors
        self._corpora: dict[str, Corpus] = {}
        """Corpora by the name that requests used, as of their last search on this replica."""
        self._by_name: set[str] = set()
        """The corpora whose last query named a document. Such a query is embedded without the name."""
        self._guessing: asyncio.Task[None] | None = None

    def remember(self, name: str, corpus: Corpus) -> None:
        self._corpora[name] = corpus

    async def begin(self, request: Message) -> None:
        """The request may still be refused, so this reads no text, sends nothing out, and does one at a time."""
        if not (isinstance(request, SearchRequest) and (corpus := self._corpora.get(request.corpus))):
            return
        policy = self._policies.by_name.get(request.policy or self._policies.default)
        if not policy or policy.model:  # Any other policy begins by searching for the query itself.
            return
        if corpus.id not in self._by_name:
            await self._query_vectors.prefetch(corpus, request.query)
        if not self._guessing or self._guessing.done():
            self._guessing = asyncio.create_task(self._by_its_rest(corpus, request.query))

    async def _by_its_rest(self, corpus: Corpus, query: str) -> None:
        with suppress(LeafscarError):  # The search meets it too.
            _, focus = await self._focuser.guess(corpus, query)
            rest = focus.rest if focus else query
            if corpus.id in self._by_name:
                await self._query_vectors.prefetch(corpus, rest)
            if rest == query:
                self._by_name.discard(corpus.id)
            else:
                self._by_name.add(corpus.id)
