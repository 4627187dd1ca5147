"""Finds a text wherever the ledger holds it. It scans the ledger itself, because an index leaves things out."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson
from google.protobuf.json_format import MessageToDict
from sqlalchemy import any_, exists, literal

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Version
from leafscar.corpus.text.search_term import SearchTerm, plain
from leafscar.governance.access.reading import Reader
from leafscar.governance.retention.items import Found, Inventory, notes
from leafscar.governance.retention.plan import Subject
from leafscar.harness import tokens
from leafscar.ledger import Ledger, scan
from leafscar.ledger.projections.spelling import caseless
from leafscar.ledger.projections.tables import TEXTS, archived, governed_by, runs
from leafscar.operations.turns import in_thread
from leafscar.record.feedback import streams_about
from leafscar.record.format import fact_of
from leafscar.v1.retention_pb2 import Item, Progress

_LONGEST_WORD = 200
_NOT_ANYONES_WORDS = ("wording", "digest", "start", "end", "page", "tokens", "gaps")  # Gaps repeat a query.
_PLACES = {
    "id": "name",
    "document": "name",
    "rawTokenIds": "output",
    "rawMessage": "output",
    "tableHeader": "text",
}


class LeftOut(NamedTuple):
    partial_matches: int
    closed_runs: int

    @property
    def updates(self) -> list[dict[str, Any]]:
        return [{name: count} for name, count in self._asdict().items() if count]


@dataclass(frozen=True)
class Finder:
    ledger: Ledger

    async def text(
        self, corpora: Sequence[Corpus], term: SearchTerm, reader: Reader, *, everywhere: bool
    ) -> AsyncIterator[tuple[Corpus | None, Found] | Progress | LeftOut]:
        """Yields the matches, then what was left out, if anything. Only text the reader may read gets an excerpt."""
        inventories, search = (
            [Inventory(self.ledger, corpus, reader) for corpus in corpora],
            _Search(self.ledger, term, reader),
        )
        done, total = 0, sum([await inventory.size() for inventory in inventories])
        yield Progress(total=total)
        for inventory in inventories:
            async for size, page in search.pages(inventory, everywhere=everywhere):
                for found in page:
                    yield inventory.corpus, found
                done += size
                yield Progress(done=done, total=max(total, done))
        for corpus in (*corpora, *([None] if everywhere else [])):
            async for noted in notes(self.ledger, corpus):
                for found, event in noted:
                    (places := _Places(term)).of(MessageToDict(fact_of(event).content))
                    if search.is_found(places):
                        places.mark(found.item)
                        yield corpus, found
        closed = [await reader.count_closed(self.ledger.database, governed_by(each.id)) for each in corpora]
        if search.partial_matches or any(closed):
            yield LeftOut(search.partial_matches, sum(closed))

    async def user(
        self, corpora: Sequence[Corpus], name: str, *, everywhere: bool
    ) -> AsyncIterator[tuple[Corpus | None, Found]]:
        """Finds the user's name, and the requests and holds that selected by that name or searched for it."""
        for corpus in (*corpora, *([None] if everywhere else [])):
            async for noted in notes(self.ledger, corpus):
                for found, event in noted:
                    selected = (
                        *event.record_read.content.selector.users,
                        *event.hold_scoped.content.runs.users,
                    )
                    sought = plain(event.record_read.content.text).split()
                    is_named = caseless(name) in map(caseless, (found.item.user, *selected))
                    if is_named or (sought and sought == plain(name).split()):
                        yield corpus, found


@dataclass
class _Search:
    ledger: Ledger
    term: SearchTerm
    reader: Reader
    partial_matches: int = 0

    def is_found(self, *parts: "_Places") -> bool:
        """Whether any of an item's parts contains the text. A match inside a word is only counted."""
        if any(places.excerpts for places in parts):
            return True
        self.partial_matches += any(places.within_a_word for places in parts)
        return False

    async def pages(
        self, inventory: Inventory, *, everywhere: bool
    ) -> AsyncIterator[tuple[int, list[Found]]]:
        """In a search of every corpus, a run that several govern is listed once, under its first."""
        async for versions in inventory.versions():
            yield len(versions), await self._in_versions(versions)
        wanted = [self.reader.may_open_run(), *([runs.c.corpus == inventory.corpus.id] if everywhere else [])]
        listed: set[str] = set()  # A run may move to the archive meanwhile.
        async for page in inventory.runs([*wanted, ~exists().where(archived.c.run == runs.c.name)]):
            found = [each async for each in self._in_runs(page)]
            listed.update(each.item.run for each in found)
            yield len(page), found
        sieve = rf"{self.term.sieve}|\\u|rawTokenIds"
        async for size, names in scan.archived_runs(
            self.ledger.database, inventory.corpus.id, sieve, self._may_hold
        ):
            is_named = runs.c.name == any_(literal([*names - listed], TEXTS))
            async for page in inventory.runs([*wanted, is_named]):
                found = [each async for each in self._in_runs(page)]
                listed.update(each.item.run for each in found)
                yield 0, found
            yield size, []

    def _may_hold(self, stored: str) -> bool:
        is_spelt = "\\u" not in stored and "rawTokenIds" not in stored
        return self.term.may_be_in(stored if is_spelt else "\n".join(_texts("", orjson.loads(stored))))

    async def _in_versions(self, page: Sequence[tuple[Item, Version]]) -> list[Found]:
        places = defaultdict[int, _Places](lambda: _Places(self.term))
        for item, version in page:
            described = MessageToDict(version.described)
            places[item.version].of(
                {key: described.get(key) for key in ("id", "title", "metadata", "readers", "denied")}
                | {"source": [url := version.described.source.url, unquote(url)]}
            )

        def read(passages: scan.Texts) -> None:
            for version, _, fields in passages:
                places[version].of_passage(fields)

        async for passages in scan.passage_texts(self.ledger.database, list(places)):
            await in_thread(read, passages)
        items = [item for item, _ in page if self.is_found(places[item.version])]
        async with self.ledger.database.connection() as connection:
            hidden = await self.reader.hidden(connection, (item.version for item in items))
        for item in items:
            places[item.version].mark(item, quoted=item.version not in hidden)
        return [Found(item, Subject(version=item.version)) for item in items]

    async def _in_runs(self, page: Sequence[Item]) -> AsyncIterator[Found]:
        """Reasoning, answers and comments can quote any document, so they get no excerpt."""
        places = defaultdict[tuple[str, str], _Places](lambda: _Places(self.term))

        def read(contents: scan.Texts) -> None:
            for stream, seq, fields in contents:
                kind, _, id_ = stream.partition("/")
                part = "answers" if kind != "runs" else "request" if seq == 1 else "turns"
                places[f"runs/{id_}", part].of(fields)

        streams = [stream for item in page for stream in (item.run, *streams_about(item.run))]
        async for contents in scan.content_texts(self.ledger.database, streams):
            await in_thread(read, contents)
        for item in page:
            request, turns, answer = (places[item.run, part] for part in ("request", "turns", "answers"))
            if self.is_found(answer):
                answered = Item(
                    kind=Item.KIND_ANSWER,
                    corpus=item.corpus,
                    run=item.run,
                    user=item.user,
                    create_time=item.create_time,
                )
                yield Found(answer.mark(answered), Subject(run=item.run))
            if self.is_found(request, turns):
                yield Found(
                    turns.mark(request.mark(item, quoted=True)),
                    Subject(run=item.run, whole=bool(request.excerpts)),
                )


class _Places:
    """The fields of one item in which the text occurs."""

    def __init__(self, term: SearchTerm) -> None:
        self._term, self._tail = term, ""
        self.excerpts: dict[str, str] = {}
        self.within_a_word = False

    def of(self, fields: dict[str, Any]) -> None:
        for key, value in fields.items():
            if key not in _NOT_ANYONES_WORDS and (place := _PLACES.get(key, key)) not in self.excerpts:
                for excerpt in map(self._term.excerpt, _texts(key, value)):
                    self.within_a_word |= excerpt == ""
                    if excerpt:
                        self.excerpts[place] = excerpt
                        break

    def of_passage(self, passage: dict[str, Any]) -> None:
        """The text may span two passages. The tail of the first is cut at a space, so as not to make a new word."""
        text = f"{self._tail} {passage.get('text', '')}"
        self.of(passage | {"text": text})
        start = max(len(text) - 4 * len(self._term.text), 0)
        self._tail = text[
            max(text.rfind(" ", max(start - _LONGEST_WORD, 0), start), start - _LONGEST_WORD, 0) :
        ]

    def mark(self, item: Item, *, quoted: bool = False) -> Item:
        item.places.extend(self.excerpts)
        if quoted:
            item.excerpt = self.excerpts.get("text") or next(iter(self.excerpts.values()), "")
        return item


def _texts(key: str, value: Any) -> Iterator[str]:
    """All the free text in a field. Keys count as free text only under metadata and labels."""
    match key, value:
        case "rawTokenIds", list(ids):
            yield tokens.decode(ids)
        case "arguments" | "rawMessage", str(written):
            with suppress(ValueError):  # It is JSON, and may spell a name with escapes.
                yield from _texts("", orjson.loads(written))
                return
            yield written
        case "metadata" | "labels", dict(fields):
            yield from _texts(key, [*fields, *fields.values()])
        case _, dict(fields):
            for pair in fields.items():
                yield from _texts(*pair)
        case _, list(values):
            for each in values:
                yield from _texts(key, each)
        case _, str(text):
            yield text
        case _, int() | float() if not isinstance(value, bool):
            yield str(value).removesuffix(".0")
