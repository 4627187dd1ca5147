"""Embedding the query is the slowest part of a search, so it starts while the gate checks the request."""

from dataclasses import dataclass, field

from google.protobuf.message import Message

from leafscar.corpus.catalog import Corpus
from leafscar.search.policies.base import Policies
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.query_vectors import QueryVectors
from leafscar.v1.search_pb2 import SearchRequest


@dataclass(frozen=True)
class Prefetcher:
    policies: Policies
    focuser: Focuser
    query_vectors: QueryVectors
    _corpora: dict[str, Corpus] = field(default_factory=dict)
    """Corpora by the name that requests used, as of their last search on this replica."""

    def remember(self, name: str, corpus: Corpus) -> None:
        self._corpora[name] = corpus

    async def begin(self, request: Message) -> None:
        """The request may still be refused, so this reads no stored data and sends nothing."""
        if isinstance(request, SearchRequest) and (corpus := self._corpora.get(request.corpus)):
            policy = self.policies.by_name.get(request.policy or self.policies.default)
            if policy and not policy.model:  # Such a policy begins by searching for the query itself.
                focus = self.focuser.guess(corpus, request.query)
                await self.query_vectors.prefetch(corpus, focus.rest if focus else request.query)
