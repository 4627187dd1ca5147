"""New readers and walls reach a document even when its file can no longer be read."""

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents
from leafscar.corpus.drafts import reassembled
from leafscar.ledger.projections.spelling import walls_of
from leafscar.operations.turns import in_thread
from leafscar.v1.corpus_pb2 import Document


async def narrowed(documents: Documents, corpus: Corpus, offered: Document) -> Document | None:
    """The stored document under the offered readers and walls. None if they shut nobody out."""
    held = await documents.get(corpus, offered.id)
    if held is None or (before := held.described).valid_to or before.erased:
        return None
    common = [name for name in offered.readers if name in before.readers]
    readers = common or offered.readers or before.readers
    walls = set(walls_of(before.denied))
    denied = [*before.denied, *(name for name in offered.denied if walls.isdisjoint(walls_of([name])))]
    if set(readers) == set(before.readers) and len(denied) == len(before.denied):
        return None
    chunks = await documents.chunks(before, 0, before.chunks)
    document, _ = await in_thread(reassembled, [chunk.passage for chunk in chunks])
    document.MergeFrom(
        Document(
            metadata=before.metadata,
            file_fields=held.content.file_fields,
            source=before.source if before.HasField("source") else None,
            origin=offered.origin,
            readers=readers,
            denied=denied,
        )
    )
    return document
