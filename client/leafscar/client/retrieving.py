"""What the retrievers for other frameworks share: their options, and a passage's metadata."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from google.protobuf.json_format import MessageToDict

from leafscar.client.blocking import Client
from leafscar.client.filters import Filters
from leafscar.client.values import Corpora
from leafscar.errors import InvalidArgument
from leafscar.harness.links import link_to
from leafscar.v1.search_pb2 import Result, Run


class Options(TypedDict, total=False):
    """`user` and `groups` are those of `Client.on_behalf_of`, and the rest those of `Client.search`."""

    user: str | None
    groups: Sequence[str]
    follows: str | None
    labels: Mapping[str, str]
    purpose: str
    policy: str
    filters: Filters
    top_k: int
    request_id: str
    timeout: float


def retrieve(
    client: Client, corpus: Corpora, query: str, options: Mapping[str, Any]
) -> list[tuple[Result, dict[str, Any]]]:
    """Each result, with its metadata. Our keys override a document's keys of the same name."""
    rest = dict(options)
    if unknown := rest.keys() - Options.__annotations__.keys():
        raise InvalidArgument(f"A retriever has no option {min(unknown)!r}.")
    user, groups = rest.pop("user", None), rest.pop("groups", ())
    if groups and user is None:
        raise InvalidArgument("`groups` are a user's, and no `user` is given.")
    run = (client if user is None else client.on_behalf_of(user, groups)).search(corpus, query, **rest)
    return [(result, MessageToDict(result.metadata) | _about(run, result)) for result in run.results]


def _about(run: Run, result: Result) -> dict[str, Any]:
    return {
        "run": run.name,
        "weak": run.weak,
        "chunk_id": result.chunk_id,
        "corpus": result.corpus,
        "document_id": result.document_id,
        "title": result.title,
        "section": result.section,
        "page": result.page,
        "start": result.start,
        "end": result.end,
        "score": result.score,
        "table_header": result.table_header,
        "copies": list(result.copies),
        "source_url": link_to(result.source, result.page),
        "source_sha256": result.source.sha256,
    }
