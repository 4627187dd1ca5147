"""BM25 in OpenSearch. It reports partial failures without raising, so every reply is inspected."""

import asyncio
import re
import unicodedata
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import orjson
from opensearchpy import AsyncOpenSearch, exceptions

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.retrieval.scope import Scope

Json = dict[str, Any]
Change = tuple[str, int, Json | None]
"""A chunk id, the corpus version that it reflects, and its fields or None to delete it."""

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
# OpenSearch refuses a query of over 1,024 clauses, the filters' among them. A word, or a CJK character,
# makes at most four.
_MOST_CLAUSES, _QUERY_WORDS = 1000, 240
_BULK_BYTES = 4 << 20  # The smallest hosted nodes take 10 MB.
_PAUSES_WHEN_BUSY = (0.1, 0.5, 2)
_RED = "Its index has lost a shard. Bring the node back, or run `leafscar rebuild`."
_TOO_MANY = re.compile(r"too_many_(nested_)?clauses")
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\U0003ffff]+|[\u0e00-\u0eff\u2e80-\U0003ffff]")


class IndexMissing(Unavailable):
    pass


class Overloaded(Unavailable):
    pass


class Refused(FailedPrecondition):
    """OpenSearch would give the same answer again."""


def normalized(text: str) -> str:
    """One spelling for an accent, a ligature or a full-width letter. OpenSearch needs a plugin for this."""
    return unicodedata.normalize("NFKC", text)


class Lexical:
    def __init__(self, client: AsyncOpenSearch) -> None:
        self._client = client

    async def search(self, index: str, scope: Scope, query: str, limit: int) -> list[str]:
        query = normalized(query)
        filters = scope.index_filters()
        clauses = sum(len(each["bool"]["should"]) if "bool" in each else 1 for each in filters)
        words = min(_QUERY_WORDS, (_MOST_CLAUSES - clauses) // 4)
        beyond = next(islice(_WORD.finditer(query), words, None), None)
        text = query[: beyond.start()] if beyond else query
        match = {"multi_match": {"query": text, "fields": ["text", "text.plain"], "type": "most_fields"}}
        body = {
            "query": {"bool": {"must": match, "filter": filters}},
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

    async def write(self, index: str, changes: Sequence[Change]) -> None:
        """The version makes the newest change win, in whatever order the replicas send theirs."""
        for body in _bulks(changes):
            for pause in (*_PAUSES_WHEN_BUSY, None):
                try:
                    await self._bulk(index, body)
                    break
                except Overloaded:
                    if pause is None:
                        raise
                    await asyncio.sleep(pause)

    async def refresh(self, index: str) -> None:
        shards = (await _call(self._client.indices.refresh(index=index, request_timeout=120)))["_shards"]
        if shards["failed"] or not shards["successful"]:
            raise Unavailable("OpenSearch could not refresh the corpus's index.")

    async def health(self) -> Json:
        return await _call(self._client.cluster.health())

    async def obstacles(self) -> dict[str, str]:
        """By name, each index that cannot be written or searched, with the cause and the remedy."""
        ours = {"index": "leafscar-*", "expand_wildcards": "all"}
        found = {}
        with suppress(Refused):  # Serving needs no right to monitor the cluster.
            health = await _call(self._client.cluster.health(level="indices", **ours))
            found = {index: _RED for index, each in health["indices"].items() if each["status"] == "red"}
        blocks = "index.blocks.*,index.verified_before_close"
        settings = await _call(self._client.indices.get_settings(name=blocks, flat_settings=True, **ours))
        for index, entry in settings.items():
            for setting, value in entry["settings"].items():
                if value == "true":
                    found[index] = _blocked(index, setting)
        return {index.removesuffix("-data"): obstacle for index, obstacle in found.items()}

    async def _bulk(self, index: str, body: bytes) -> None:
        reply = await _call(
            self._client.bulk(index=index, body=body, require_alias=True, request_timeout=120)
        )
        for item in reply["items"] if reply["errors"] else ():
            [outcome] = item.values()
            if (kind := outcome.get("error", {}).get("type")) not in (
                None,
                "version_conflict_engine_exception",
            ):
                raise _failure(outcome["status"], kind)


def _bulks(changes: Sequence[Change]) -> Iterator[bytes]:
    body = bytearray()
    for chunk_id, version, fields in changes:
        target = {"_id": chunk_id, "version": version, "version_type": "external_gte"}
        lines = [{"index": target}, fields] if fields else [{"delete": target}]
        body += b"".join(orjson.dumps(line) + b"\n" for line in lines)
        if len(body) >= _BULK_BYTES:
            yield bytes(body)
            body.clear()
    if body:
        yield bytes(body)


def _blocked(index: str, setting: str) -> str:
    if setting == "index.verified_before_close":
        return f"Its index, {index}, is closed. Open it, or run `leafscar rebuild`."
    return (
        f"Its index, {index}, is blocked by {setting}. Free disk space if that is short, and lift the block."
    )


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
        raise _failure(
            error.status_code, "too_many_clauses" if _TOO_MANY.search(str(error.info)) else kind
        ) from None


def _failure(status: int | str, kind: str) -> Unavailable | Refused:
    if kind.startswith("index_not_found"):
        return IndexMissing("OpenSearch has lost the corpus's index. It is being made again.")
    if kind.startswith(("cluster_block", "index_closed", "index_create_block")):
        return Unavailable(
            "OpenSearch has blocked or closed the corpus's index. `leafscar doctor` says more."
        )
    if status in (401, 403):
        return Refused("OpenSearch refused the service's credentials. Check LEAFSCAR_OPENSEARCH_URL.")
    answered = f"OpenSearch answered {status}: {kind[:60]}."
    if status in (400, 413) or kind == "too_many_clauses":
        return Refused(f"{answered} See its log, and its limits on a request.")
    return (Overloaded if status == 429 else Unavailable)(f"{answered} See its log.")
