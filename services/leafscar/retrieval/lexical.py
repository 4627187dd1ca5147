"""BM25 in OpenSearch. It reports partial failures without raising, so every reply is inspected."""

import re
import unicodedata
from collections.abc import Awaitable, Sequence
from itertools import islice
from typing import Any

import orjson
from opensearchpy import AsyncOpenSearch, exceptions

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.retrieval.scope import Scope

Json = dict[str, Any]

ANALYZERS = (
    *("english", "standard", "cjk", "arabic", "czech", "danish", "dutch", "finnish", "french", "german"),
    *("greek", "hindi", "hungarian", "indonesian", "italian", "norwegian", "persian", "portuguese"),
    *("romanian", "russian", "spanish", "swedish", "thai", "turkish"),
)
# Whatever its language, a corpus is also indexed unstemmed, with accents folded and CJK text in bigrams.
_ANALYSIS = {
    "filter": {"bigrams": {"type": "cjk_bigram", "output_unigrams": True}},
    "analyzer": {
        "plain": {"tokenizer": "standard", "filter": ["cjk_width", "lowercase", "asciifolding", "bigrams"]}
    },
}
# OpenSearch refuses a query of over 1,024 terms. A word, or a CJK character, makes at most four.
_QUERY_WORDS = 240
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\U0003ffff]+|[\u0e00-\u0eff\u2e80-\U0003ffff]")


class IndexMissing(Unavailable):
    pass


def normalized(text: str) -> str:
    """One spelling for an accent, a ligature or a full-width letter. OpenSearch needs a plugin for this."""
    return unicodedata.normalize("NFKC", text)


class Lexical:
    def __init__(self, client: AsyncOpenSearch) -> None:
        self._client = client

    async def search(self, index: str, scope: Scope, query: str, limit: int) -> list[str]:
        query = normalized(query)
        beyond = next(islice(_WORD.finditer(query), _QUERY_WORDS, None), None)
        text = query[: beyond.start()] if beyond else query
        match = {"multi_match": {"query": text, "fields": ["text", "text.plain"], "type": "most_fields"}}
        body = {
            "query": {"bool": {"must": match, "filter": scope.index_filters()}},
            "sort": ["_score", "version", "chunk"],  # Else ties move when segments merge.
            "size": limit,
            "stored_fields": "_none_",
            "track_total_hits": False,
        }
        reply = await _call(
            self._client.search(index=index, body=body, filter_path="_shards,timed_out,hits.hits.sort")
        )
        shards = reply["_shards"]
        if reply["timed_out"] or shards["successful"] < shards["total"]:
            raise Unavailable(
                f"OpenSearch searched only {shards['successful']} of {shards['total']} shards in full."
            )
        return ["{1}_{2}".format(*hit["sort"]) for hit in reply.get("hits", {}).get("hits", ())]

    async def create(self, index: str, analyzer: str) -> None:
        """`index` is an alias, so that a late write cannot make OpenSearch create a dropped index afresh."""
        text = {
            "type": "text",
            "analyzer": analyzer,
            "fields": {"plain": {"type": "text", "analyzer": "plain"}},
        }
        properties = (
            {"text": text}
            | {field: {"type": "integer"} for field in ("version", "chunk", "valid_from", "valid_to")}
            | {field: {"type": "keyword", "doc_values": False} for field in ("readers", "facets")}
        )
        body = {
            "aliases": {index: {}},
            # A deletion is remembered for a day, against a writer that was frozen with older news.
            "settings": {"analysis": _ANALYSIS, "gc_deletes": "24h", "auto_expand_replicas": "0-1"},
            "mappings": {"_source": {"enabled": False}, "dynamic": "strict", "properties": properties},
        }
        await _call(
            self._client.indices.create(index=f"{index}-data", body=body), unless="resource_already_exists"
        )

    async def drop(self, prefix: str, *, keep: str = "") -> None:
        for name in await _call(self._client.indices.get_alias(index=f"{prefix}*")):
            if name != f"{keep}-data":
                await _call(self._client.indices.delete(index=name), unless="index_not_found")

    async def write(self, index: str, changes: Sequence[tuple[str, int, Json | None]]) -> None:
        """Each change is a chunk id, the corpus version that it reflects, and its fields or None to delete.

        The version makes the newest change win, in whatever order the replicas send theirs.
        """
        lines: list[Json] = []
        for chunk_id, version, fields in changes:
            target = {"_id": chunk_id, "version": version, "version_type": "external_gte"}
            lines += [{"index": target}, fields] if fields else [{"delete": target}]
        body = b"".join(orjson.dumps(line) + b"\n" for line in lines)
        reply = await _call(
            self._client.bulk(index=index, body=body, require_alias=True, request_timeout=120)
        )
        for item in reply["items"] if reply["errors"] else ():
            kind = next(iter(item.values())).get("error", {}).get("type")
            if kind == "index_not_found_exception":
                raise IndexMissing("OpenSearch has lost the corpus's index. It is being made again.")
            if kind not in (None, "version_conflict_engine_exception"):
                raise Unavailable(f"OpenSearch refused to index a chunk: {kind}.")

    async def refresh(self, index: str) -> None:
        shards = (await _call(self._client.indices.refresh(index=index, request_timeout=120)))["_shards"]
        if shards["failed"] or not shards["successful"]:
            raise Unavailable("OpenSearch could not refresh the corpus's index.")

    async def health(self) -> Json:
        return await _call(self._client.cluster.health())


async def _call(request: Awaitable[Json], *, unless: str = "") -> Json:
    """The errors name only a kind of fault: OpenSearch's own words can quote the query."""
    try:
        return await request
    except exceptions.ConnectionError as error:
        cause = (
            "did not answer in time"
            if isinstance(error, exceptions.ConnectionTimeout)
            else "cannot be reached"
        )
        raise Unavailable(
            f"OpenSearch {cause}. Check LEAFSCAR_OPENSEARCH_URL, or run `leafscar doctor`."
        ) from None
    except exceptions.TransportError as error:
        kind = str(error.error)
        if unless and kind.startswith(unless):
            return {}
        if kind.startswith("index_not_found"):
            raise IndexMissing("OpenSearch has lost the corpus's index. It is being made again.") from None
        if error.status_code in (401, 403):
            raise FailedPrecondition("OpenSearch refused the service's credentials.") from None
        raise Unavailable(f"OpenSearch answered {error.status_code}: {kind[:60]}.") from None
