"""Leafscar as a LangChain retriever.

retriever = LeafscarRetriever(client=Client(), corpus="contracts", options={"top_k": 5})
documents = retriever.invoke("What is the cap?", user="ines", groups=["legal"], labels={"matter": "17"})
more = retriever.invoke("Which law governs it?", user="ines", groups=["legal"], follows=documents[0].metadata["run"])
"""

import asyncio
from typing import Any

from leafscar.client import Client
from leafscar.client.retrieving import retrieve
from leafscar.distribution import extra

with extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from pydantic import ConfigDict, Field


class LeafscarRetriever(BaseRetriever):
    client: Client
    corpus: str | list[str]
    options: dict[str, Any] = Field(default_factory=dict)
    """The keys of `retrieving.Options`. A call's keyword arguments override them."""

    # Else a `user=` given to the constructor would be dropped, and the search would run as the app itself.
    model_config = ConfigDict(extra="forbid")

    def _get_relevant_documents(self, query: str, *, run_manager: object, **options: Any) -> list[Document]:
        if (usual := self.options.get("user")) is not None and options.get("user", usual) != usual:
            options = {"groups": ()} | options  # Those in `self.options` are another person's.
        found = retrieve(self.client, self.corpus, query, self.options | options)
        return [Document(result.text, id=result.chunk_id, metadata=metadata) for result, metadata in found]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: object, **options: Any
    ) -> list[Document]:
        return await asyncio.to_thread(
            self._get_relevant_documents, query, run_manager=run_manager, **options
        )
