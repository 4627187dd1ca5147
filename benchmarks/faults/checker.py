"""Compares what callers were told with the ledger's rows. It shares no code with the service."""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from typing import NamedTuple

ENDINGS = ("runCompleted", "runFailed", "runCancelled")
KINDS = LOST, SECOND, STUCK, BROKEN = "lost event", "second result", "stuck run", "broken chain"


class Row(NamedTuple):
    seq: int
    hash: bytes
    record: dict


def read(connection):
    streams = defaultdict(list)
    for stream, seq, record in connection.execute(
        "SELECT stream, seq, record FROM events ORDER BY stream, seq"
    ):
        streams[stream].append(Row(seq, hashlib.sha256(b"\0" + record).digest(), json.loads(record)))
    return dict(streams)


def facts(rows, name):
    return [row.record[name] for row in rows if name in row.record]


def check(told, streams):
    """Yields (kind, where) for each violation."""
    runs = {name: rows for name, rows in streams.items() if name.startswith("runs/")}
    yield from _chains(streams)
    yield from _runs(runs)
    yield from _agreement(told, runs)


def _chains(streams):
    for name, rows in streams.items():
        previous = b""
        for expected, row in enumerate(rows, 1):
            if row.seq != expected or base64.b64decode(row.record.get("previous", "")) != previous:
                yield BROKEN, f"{name} seq {row.seq}"
                break
            previous = row.hash


def _runs(runs):
    for name, rows in runs.items():
        ends = [row.seq for row in rows if any(ending in row.record for ending in ENDINGS)]
        if not ends:
            yield STUCK, name
        elif ends != [rows[-1].seq]:
            yield SECOND, f"{name} goes on after its end"
        results = Counter(call["callId"] for call in facts(rows, "toolCallFinished"))
        results += Counter(f"turn {response['turn']}" for response in facts(rows, "modelResponded"))
        yield from ((SECOND, f"{name} {what}") for what, count in results.items() if count > 1)
        finished = set()
        for row in rows:
            if (call := row.record.get("toolCallStarted")) and call["callId"] in finished:
                yield SECOND, f"{name} started {call['callId']} after its result"
            finished.add(row.record.get("toolCallFinished", {}).get("callId"))


def _agreement(told, runs):
    yield from ((STUCK, f"request {request} got no answer") for request in told.unanswered)
    for said in (told.runs, told.events, told.endings, told.results):
        yield from (
            (SECOND, f"{key} was told two things") for key, versions in said.items() if len(versions) > 1
        )
    named = {name for names in told.runs.values() for name in names}
    yield from ((SECOND, f"{name} belongs to no request") for name in runs.keys() - named)
    yield from ((LOST, name) for name in named - runs.keys())

    hashes = {(name, row.seq): row.hash for name, rows in runs.items() for row in rows}
    yield from ((LOST, f"{key}") for key, versions in told.events.items() if hashes.get(key) not in versions)
    for name, versions in told.endings.items():
        last = runs[name][-1].record if name in runs else {}
        results = tuple(result["chunk"]["id"] for result in last.get("runCompleted", {}).get("results", ()))
        if results not in versions:
            yield LOST, f"the answer of {name}"
    for (name, _), versions in told.results.items():
        finished = facts(runs.get(name, ()), "toolCallFinished")
        if {
            (call["callId"], tuple(chunk["id"] for chunk in call.get("shown", ()))) for call in finished
        } != versions:
            yield LOST if len(finished) < 2 else SECOND, f"the call of {name}"


def planted(connection, told):
    """Spoils the ledger in each way, inside a transaction that is rolled back. Yields (kind, was it caught)."""
    run = next(name for name, _ in told.events if any(told.endings.get(name, ())))
    last = "stream = %(run)s AND seq = (SELECT max(seq) FROM events WHERE stream = %(run)s)"
    result = "stream = %(run)s AND position('toolCallFinished'::bytea IN record) > 0"
    faults = {
        LOST: "DELETE FROM events WHERE stream = %(run)s",
        SECOND: f"INSERT INTO events SELECT stream, seq + 1000, key_id, mac, record FROM events WHERE {result}",
        STUCK: f"DELETE FROM events WHERE {last}",
        BROKEN: "UPDATE events SET record = record || ' ' WHERE stream = %(run)s AND seq = 2",
    }
    for kind, statement in faults.items():
        with connection.transaction(force_rollback=True):
            connection.execute("SET LOCAL session_replication_role = replica")
            connection.execute(statement, {"run": run})
            yield kind, any(found == kind and run in where for found, where in check(told, read(connection)))
