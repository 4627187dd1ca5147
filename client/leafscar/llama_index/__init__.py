"""Leafscar as a LlamaIndex retriever.

retriever = LeafscarRetriever(Client(), "contracts", user="ines", groups=["legal"], labels={"matter": "17"})
nodes = retriever.retrieve("What is the cap?")
"""

import asyncio
from typing import Unpack

from leafscar.client import Client
from leafscar.client.retrieving import Options, retrieve
from leafscar.distribution import extra

with extra("llama-index"):
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

_FOR_THE_MODEL = ("title", "section", "page")


class LeafscarRetriever(BaseRetriever):
    """A retriever is cheap to create, so create one for each user, and one with `follows` for each follow-up."""

    def __init__(self, client: Client, corpus: str | list[str], **options: Unpack[Options]) -> None:
        super().__init__()
        self._client, self._corpus, self._options = client, corpus, options

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        nodes = []
        for result, metadata in retrieve(self._client, self._corpus, query_bundle.query_str, self._options):
            node = TextNode(id_=result.chunk_id, text=result.text, metadata=metadata)
            node.excluded_llm_metadata_keys = [
                key for key, value in metadata.items() if not (value and key in _FOR_THE_MODEL)
            ]
            nodes.append(NodeWithScore(node=node, score=result.score))
        return nodes

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)
