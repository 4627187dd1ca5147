"""The files that versions were read from. A version may have several, if they all gave the same text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from leafscar.corpus.catalog import Corpus
from leafscar.ledger import Keyring, stored
from leafscar.ledger.postgres import Connection, int_array, rows
from leafscar.ledger.stored import StoredEvent
from leafscar.v1.common_pb2 import Source
from leafscar.v1.corpus_pb2 import Document, DocumentVersion
from leafscar.v1.service_facts_pb2 import OriginalRecorded

Original = OriginalRecorded.Content

SEQS = """SELECT max(seq) FROM originals
          WHERE version = ANY ((SELECT %(versions)s::int[])::int[]) AND seq <= %(at)s GROUP BY version"""
"""For each version, the seq of the original that was in force at a corpus version."""
_NOW = 2**31 - 1


async def rows_of(
    connection: Connection, corpus_id: str, versions: Iterable[int], at: int = _NOW
) -> list[StoredEvent]:
    seqs = await rows(connection, SEQS, {"versions": int_array(versions), "at": at})
    return list((await stored.at(connection, [(corpus_id, seq) for (seq,) in seqs])).values())


async def latest(
    connection: Connection, keys: Keyring, corpus: Corpus, versions: Iterable[int]
) -> dict[int, Original]:
    facts = (row.open(keys).original_recorded for row in await rows_of(connection, corpus.id, versions))
    return {fact.version: fact.content for fact in facts if fact.HasField("content")}


async def add_to(
    connection: Connection, keys: Keyring, corpus: Corpus, versions: Sequence[DocumentVersion]
) -> None:
    found = await latest(connection, keys, corpus, (each.version for each in versions))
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
