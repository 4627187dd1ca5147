"""The indexes in OpenSearch, which reports partial failures without raising, so every reply is inspected."""

import re
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

import orjson
from opensearchpy import AsyncOpenSearch, exceptions
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from leafscar.corpus.index import layout
from leafscar.corpus.index.layout import Json
from leafscar.errors import FailedPrecondition, Unavailable

Change = tuple[str, int, Json | None]
"""A chunk id, the corpus version that it reflects, and its fields or None to delete it."""

ANALYZERS = (
    *("english", "standard", "cjk", "arabic", "czech", "danish", "dutch", "finnish", "french", "german"),
    *("greek", "hindi", "hungarian", "indonesian", "italian", "norwegian", "persian", "portuguese"),
    *("romanian", "russian", "spanish", "swedish", "thai", "turkish"),
)
INSIGHTS = "search.insights.top_queries"
_BULK_BYTES = 4 << 20  # The smallest hosted nodes take 10 MB.
_RED = "Its index has lost a shard. Bring the node back, or run `leafscar rebuild`."
CHECK_CREDENTIALS = (
    "Check the user and password in LEAFSCAR_OPENSEARCH_URL, or LEAFSCAR_OPENSEARCH_AWS_REGION, "
    "and that the user has the role in deploy/opensearch/role.json."
)
_KIND = re.compile(r'"type":"(\w+)"')
_ZONES = re.compile(
    r"Validation Failed: 1: expected .{0,60} multiple of total awareness attributes \[(\d+)\]"
)
_TOO_MANY = re.compile(r"too_many_(nested_)?clauses")


class Hits(NamedTuple):
    scores: dict[str, float]
    """By chunk id, best first."""
    matched: set[str]
    """The names of the clauses that any of them met."""


class IndexMissing(Unavailable):
    pass


class Overloaded(Unavailable):
    pass


class Refused(FailedPrecondition):
    """OpenSearch refused the request, and a retry would not help."""


class Unbalanced(Refused):
    """The cluster requires an equal number of copies of an index in each of its zones."""

    def __init__(self, zones: int) -> None:
        super().__init__(
            f"OpenSearch wants a copy of each index in each of {zones} zones. Unset LEAFSCAR_OPENSEARCH_REPLICAS."
        )
        self.zones = zones


class Indexes:
    def __init__(self, client: AsyncOpenSearch, replicas: str | None = None, shards: int = 1) -> None:
        self._client, self._replicas = client, replicas
        self.shards = shards
        """Of a new index."""

    async def search(
        self,
        indexes: Sequence[str],
        query: Json,
        limit: int,
        *,
        post_filter: Sequence[Json] = (),
        per_document: bool = False,
    ) -> Hits:
        """Several shards pool their statistics, so that their scores are on one scale."""
        body = {
            "query": query,
            **({"post_filter": {"bool": {"filter": post_filter}}} if post_filter else {}),
            "sort": ["_score", "version", "chunk"],  # Else ties move when segments merge.
            "size": limit,
            "stored_fields": "_none_",
            "track_total_hits": False,
        } | ({"collapse": {"field": "version"}} if per_document else {})
        reply = await _call(
            self._client.search(
                index=",".join(indexes),
                body=body,
                search_type="dfs_query_then_fetch" if sum(map(layout.shards_of, indexes)) > 1 else None,
                filter_path="_shards,timed_out,hits.hits.sort,hits.hits.matched_queries",
            )
        )
        shards = reply["_shards"]
        if reply["timed_out"] or shards["successful"] < shards["total"]:
            raise Unavailable(
                f"OpenSearch searched only {shards['successful']} of {shards['total']} shards in full."
            )
        hits = reply.get("hits", {}).get("hits", ())
        return Hits(
            {"{1}_{2}".format(*hit["sort"]): hit["sort"][0] for hit in hits},
            {name for hit in hits for name in hit.get("matched_queries", ())},
        )

    async def create(self, index: str, analyzer: str) -> None:
        try:
            await self._create(index, analyzer, self._replicas or "0-1")
        except Unbalanced as refusal:
            if self._replicas:
                raise
            await self._create(index, analyzer, f"0-{refusal.zones - 1}")

    async def _create(self, index: str, analyzer: str, replicas: str) -> None:
        """`index` is an alias, so that a late write cannot make OpenSearch create a dropped index afresh."""
        properties = (
            layout.text_fields(analyzer)
            | {field: {"type": "integer"} for field in ("version", "chunk", "valid_from", "valid_to")}
            | {field: {"type": "keyword", "doc_values": False} for field in ("readers", "facets")}
        )
        body = {
            "aliases": {index: {}},
            # A deletion is remembered for a day, so that a frozen writer cannot undo it with an older change.
            "settings": {
                "analysis": layout.analysis(analyzer),
                "gc_deletes": "24h",
                "number_of_shards": layout.shards_of(index),
                "auto_expand_replicas" if "-" in replicas else "number_of_replicas": replicas,
                # A query looks each of its terms up in each segment, and the embedder bounds ingest anyway.
                "merge.policy.segments_per_tier": 2,
            },
            "mappings": {"_source": {"enabled": False}, "dynamic": "strict", "properties": properties},
        }
        await _call(
            self._client.indices.create(index=f"{index}-data", body=body), unless="resource_already_exists"
        )

    async def drop(self, prefix: str, *, keep: str = "", also: str = "") -> None:
        for name in await _call(self._client.indices.get_alias(index=f"{prefix}*")):
            if name not in (f"{keep}-data", f"{also}-data"):
                await _call(self._client.indices.delete(index=name), unless="index_not_found")

    async def write(self, index: str, changes: Sequence[Change]) -> None:
        """The version makes the newest change win, in whatever order the replicas send theirs."""
        for body in _bulks(changes):
            await self._bulk(index, body)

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

    async def counts(self) -> dict[str, int]:
        """By name, how many chunks each open index has."""
        only = "indices.*.primaries.docs.count"
        reply = await _call(self._client.indices.stats(index="leafscar-*", metric="docs", filter_path=only))
        found = reply.get("indices", {})
        return {
            index.removesuffix("-data"): each["primaries"]["docs"]["count"] for index, each in found.items()
        }

    async def query_insights(self) -> list[str]:
        """The enabled settings with which the Query Insights plugin stores our queries. Empty without the plugin."""
        reply = await _call(self._client.cluster.get_settings(include_defaults=True, flat_settings=True))
        settings = reply.get("defaults", {}) | reply.get("persistent", {}) | reply.get("transient", {})
        excluded = settings.get(f"{INSIGHTS}.excluded_indices") or []
        for pattern in map(str.strip, excluded.split(",") if isinstance(excluded, str) else excluded):
            if pattern.endswith("*") and fnmatchcase("leafscar-", pattern):
                return []
        switches = (f"{INSIGHTS}.{metric}.enabled" for metric in ("latency", "cpu", "memory"))
        return [name for name in switches if settings.get(name) == "true"]

    @retry(
        retry=retry_if_exception_type(Overloaded),
        wait=wait_exponential(0.1, max=2, exp_base=5),
        stop=stop_after_attempt(4),
        reraise=True,
    )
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


def is_in(index: str) -> Json:
    """A filter for one of the indexes of a search."""
    return {"term": {"_index": f"{index}-data"}}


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
    """Our errors name only the kind of fault, because OpenSearch's own messages can quote the query."""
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
        said = f"{error.error} {error.info}"
        # The client that signs requests leaves a reply unparsed.
        typed = _KIND.search(str(error.error))
        kind = typed[1] if typed else str(error.error)
        if unless and kind.startswith(unless):
            return {}
        if zones := _ZONES.search(said):
            raise Unbalanced(int(zones[1])) from None
        raise _failure(error.status_code, "too_many_clauses" if _TOO_MANY.search(said) else kind) from None


def _failure(status: int | str, kind: str) -> Unavailable | Refused:
    if kind.startswith("index_not_found"):
        return IndexMissing("OpenSearch has lost the corpus's index. It is being made again.")
    if kind.startswith(("cluster_block", "index_closed", "index_create_block")):
        return Unavailable(
            "OpenSearch has blocked or closed the corpus's index. `leafscar doctor` says more."
        )
    if status in (401, 403):
        return Refused(f"OpenSearch refused the service's credentials. {CHECK_CREDENTIALS}")
    answered = f"OpenSearch answered {status}: {kind[:60]}."
    if status in (400, 413) or kind == "too_many_clauses":
        return Refused(f"{answered} See its log, and its limits on a request.")
    return (Overloaded if status == 429 else Unavailable)(f"{answered} See its log.")
