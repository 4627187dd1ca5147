"""The files that versions were read from. A version may have several, if they all gave the same text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import urlsplit

from leafscar.ledger import Keyring, stored
from leafscar.ledger.postgres import Connection, as_json, int_array, rows
from leafscar.ledger.stored import StoredEvent
from leafscar.record.format import place_of
from leafscar.v1.common_pb2 import Source
from leafscar.v1.corpus_pb2 import Document, DocumentVersion
from leafscar.v1.service_facts_pb2 import OriginalRecorded

Original = OriginalRecorded.Content

IN_FORCE = """
    SELECT corpus || '#' || max(seq) FROM originals JOIN versions USING (version)
    WHERE version = ANY ((SELECT %(versions)s::int[])::int[])
    AND coalesce(seq <= (%(snapshots)s::jsonb ->> corpus)::int, %(snapshots)s::jsonb IS NULL)
    GROUP BY version, corpus"""
"""For each version, the event of the original that was in force at its corpus's version in `snapshots`, or else now."""


async def rows_of(
    connection: Connection, versions: Iterable[int], snapshots: Mapping[str, int] | None = None
) -> list[StoredEvent]:
    asked = {"versions": int_array(versions), "snapshots": snapshots and as_json(snapshots)}
    places = [place_of(event) for (event,) in await rows(connection, IN_FORCE, asked)]
    return list((await stored.at(connection, places)).values())


async def latest(connection: Connection, keys: Keyring, versions: Iterable[int]) -> dict[int, Original]:
    facts = (row.open(keys).original_recorded for row in await rows_of(connection, versions))
    return {fact.version: fact.content for fact in facts if fact.HasField("content")}


async def add_to(connection: Connection, keys: Keyring, versions: Sequence[DocumentVersion]) -> None:
    found = await latest(connection, keys, (each.version for each in versions))
    for each in versions:
        if each.version in found:
            each.source.CopyFrom(found[each.version].source)


def offered_by(document: Document, kept_url: str = "") -> Original | None:
    if not document.HasField("source"):
        return None
    original = Original(source=document.source, fingerprint=document.fingerprint)
    original.source.url = original.source.url or kept_url
    return original


def is_news(offered: Original, held: Original) -> bool:
    """A file that was only touched is not worth an event."""
    return _identity(offered) != _identity(held)


def _identity(original: Original) -> tuple[str, ...]:
    return original.source.sha256, original.source.url, original.source.reader, original.fingerprint


def objection(source: Source) -> str:
    if not re.fullmatch("([0-9a-f]{64})?", source.sha256):
        return "Its source's sha256 must be 64 digits of lower-case hex."
    try:
        url = urlsplit(source.url)
    except ValueError:
        return "Its URL is malformed."
    if source.url and not (url.scheme and source.url.isprintable()):
        return f"Its URL, {source.url[:100]!r}, must be a whole one, such as https://example.com/a.pdf."
    if url.password is not None:
        return "Its URL holds a password, which every reader would get. Leave that out."
    return ""
