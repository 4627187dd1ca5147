"""The real embedder, which works each text out once."""

from copy import copy

from leafscar.search.models.embedders import OnnxEmbedder


class RememberingEmbedder(OnnxEmbedder):
    def __init__(self, **options):
        super().__init__(**options)
        self._queries, self._passages = {}, {}

    def named(self, name):
        """To a replica, this is another model, and one that it cannot load for itself."""
        other = copy(self)
        other.name = name
        return other

    async def embed_query(self, text):
        if text not in self._queries:
            self._queries[text] = await super().embed_query(text)
        return self._queries[text].copy()

    async def embed_passages(self, texts):
        if new := [text for text in dict.fromkeys(texts) if text not in self._passages]:
            self._passages.update(zip(new, await super().embed_passages(new), strict=True))
        return [self._passages[text].copy() for text in texts]
