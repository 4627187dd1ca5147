"""What is stored, read with plain SQL, HTTP and Parquet."""

import base64
import hashlib
import json
import time
import urllib.parse
import urllib.request
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
import pyarrow.parquet as pq

Json = dict[str, Any]

_SETTLE_SECONDS = 180
_UNDER_WAY = """SELECT FROM leases UNION ALL SELECT FROM outbox UNION ALL
                SELECT FROM erasures WHERE id NOT IN (SELECT erasure FROM purged) UNION ALL
                SELECT FROM corpora c LEFT JOIN search_indexes i ON i.corpus = c.id
                WHERE c.version > coalesce(i.version, 0)"""
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Stores(NamedTuple):
    postgres_url: str
    opensearch_url: str
    folder: Path

    def connect(self) -> psycopg.Connection:
        """Each transaction reads one snapshot, since the replicas go on with their chores."""
        connection = psycopg.connect(self.postgres_url, autocommit=True)
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        return connection

    def opensearch(self, method: str, path: str, body: Json | None = None) -> Json:
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        url = urllib.parse.urlsplit(self.opensearch_url)
        credentials, _, host = url.netloc.rpartition("@")  # urllib would take them for a part of the host.
        headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        request = urllib.request.Request(f"{url.scheme}://{host}/{path}", data, headers, method=method)
        with _DIRECT.open(request, timeout=60) as response:
            return json.load(response)

    def settle(self) -> None:
        """Waits for the runs whose callers hung up, the log, indexes and purges. What outlasts this is stuck."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        with self.connect() as connection:
            while connection.execute(_UNDER_WAY).rowcount and time.monotonic() < deadline:
                time.sleep(0.25)


class Row(NamedTuple):
    seq: int
    hash: bytes
    record: Json


@dataclass
class Version:
    """A document's version, as its corpus's stream has it."""

    corpus: str
    chunks: int
    valid_from: int
    valid_to: int | None = None
    erasure: Json | None = None


def facts(rows: Iterable[Row], name: str) -> list[Json]:
    return [row.record[name] for row in rows if name in row.record]


@dataclass
class Evidence:
    connection: psycopg.Connection
    stores: Stores

    def rows(self, query: Any, *parameters: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(query, parameters or None).fetchall()

    @cached_property
    def streams(self) -> dict[str, list[Row]]:
        streams, events = defaultdict(list), self.rows("SELECT stream, seq, record FROM events")
        for number, day in self.rows("SELECT number, day FROM segments"):
            table = pq.ParquetFile(
                self.stores.folder / f"archive/events/day={day}/{number:08}.parquet"
            ).read()
            events += ((row["stream"], row["seq"], row["record"].encode()) for row in table.to_pylist())
        for stream, seq, record in sorted(events):
            streams[stream].append(Row(seq, hashlib.sha256(b"\0" + record).digest(), json.loads(record)))
        return dict(streams)

    @cached_property
    def runs(self) -> dict[str, list[Row]]:
        return {name: rows for name, rows in self.streams.items() if name.startswith("runs/")}

    @cached_property
    def versions(self) -> dict[int, Version]:
        versions: dict[int, Version] = {}
        current: dict[str, Version] = {}
        for corpus, rows in self.streams.items():
            for seq, _, record in rows if corpus.startswith("corpora/") else ():
                added, erasure = record.get("documentAdded"), record.get("erasureApplied", {})
                key = (added or record.get("documentDeleted") or erasure).get("documentKey")
                if ended := current.pop(key, None):
                    ended.valid_to = seq
                if added:
                    current[key] = versions[added["version"]] = Version(corpus, added["chunks"], seq)
                for number in erasure.get("versions", ()):
                    versions[number].erasure = erasure
        return versions

    def hits(self, indexes: str, query: Json) -> Iterator[Json]:
        """Every chunk that a search could find. Nothing is refreshed for it, as nothing is for a search."""
        body = {
            "query": query,
            "docvalue_fields": ["version", "chunk", "valid_from", "valid_to"],
            "sort": ["version", "chunk", "_index"],
            "size": 5000,
        }
        while page := self.stores.opensearch("POST", f"{indexes}/_search", body)["hits"]["hits"]:
            for hit in page:
                yield {"index": hit["_index"]} | {name: value for name, [value] in hit["fields"].items()}
            body["search_after"] = page[-1]["sort"]
