"""A corpus's glossary: a firm's own terms, and what a search should look for when a query has one."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from cachetools import LRUCache

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.text.words import stem, words_of
from leafscar.errors import InvalidArgument, NotFound
from leafscar.ledger import Author, Ledger, changes
from leafscar.ledger.postgres import Connection
from leafscar.operations.turns import in_thread
from leafscar.v1.common_pb2 import GlossaryMatch
from leafscar.v1.corpus_pb2 import Glossary
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import GlossarySet

LONGEST_TERM, LONGEST_MEANING, MOST_MEANINGS = 8, 200, 30  # Words; characters; for one line.
MOST_MATCHES = 20


class Terms:
    """A parsed glossary. A term matches whatever its case, accents and endings."""

    def __init__(self, text: str, version: int = 0) -> None:
        self.version = version
        self._entries = defaultdict[tuple[str, ...], list[GlossaryMatch]](list)
        for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                try:
                    self._add(line)
                except InvalidArgument as error:
                    raise InvalidArgument(f"Line {number:,} of the glossary {error}", field="text") from None

    def _add(self, line: str) -> None:
        sides = [[*filter(words_of, map(str.strip, re.split("[;；]", side)))] for side in line.split("=")]
        if len(sides) != 2 or not all(sides):
            raise InvalidArgument("must be of the form `term; term = meaning; meaning`, with one `=`.")
        terms, meanings = sides
        if len(meanings) > MOST_MEANINGS or max(map(len, meanings)) > LONGEST_MEANING:
            raise InvalidArgument(f"may have {MOST_MEANINGS} meanings, of {LONGEST_MEANING} characters each.")
        for term in terms:
            if len(stems := _stems(term)) > LONGEST_TERM or len(term) > LONGEST_MEANING:
                raise InvalidArgument(f"has a term of over {LONGEST_TERM} words. Put `;` between terms.")
            self._entries[stems].append(GlossaryMatch(term=term, meanings=meanings))

    def of(self, query: str) -> list[GlossaryMatch]:
        """The query's terms, in its order. A term that is only a part of a longer one does not count."""
        stems, found, reached = _stems(query) if self._entries else (), list[GlossaryMatch](), 0
        for start in range(len(stems)):
            for end in range(min(start + LONGEST_TERM, len(stems)), max(start, reached), -1):
                if entries := self._entries.get(stems[start:end]):
                    found += (each for each in entries[:MOST_MATCHES] if each not in found)
                    reached = end
                    break
            if len(found) >= MOST_MATCHES:
                break
        return found[:MOST_MATCHES]


def _stems(text: str) -> tuple[str, ...]:
    return tuple(map(stem, words_of(text)))


_NONE = Terms("")


@dataclass(frozen=True)
class Glossaries:
    ledger: Ledger
    _parsed: LRUCache[tuple[str, int, int], Terms] = field(default_factory=lambda: LRUCache(32))
    """By corpus, the version searched, and the latest version, which an erasure raises."""

    async def set(self, author: Author, corpus: Corpus, text: str) -> Glossary:
        await in_thread(Terms, text)

        async def decide(connection: Connection) -> Event:
            now = await catalog.live(connection, corpus.id)
            previous, content = now.glossary_seq, GlossarySet.Content(text=text) if text.strip() else None
            before, after = (
                {"glossary": f"version {seq}" if seq else ""} for seq in (previous, now.version + 1)
            )
            await changes.write(self.ledger, connection, author, corpus.id, before, after)
            return Event(glossary_set=GlossarySet(previous=previous, content=content))

        return _described(await self.ledger.append(corpus.id, author, decide))

    async def get(self, corpus: Corpus, version: int) -> Glossary:
        if not version:
            return Glossary()
        async with self.ledger.database.connection() as connection:
            found = await self.ledger.events(connection, corpus.id, after=version - 1, limit=1)
        if not (found and found[0].HasField("glossary_set")):
            raise NotFound(f"The glossary of {corpus.name} has no version {version}.", field="version")
        return _described(found[0])

    async def in_force(self, corpus: Corpus, at: int) -> Terms:
        """At a version of the corpus."""
        if not corpus.glossary_seq:
            return _NONE
        if (terms := self._parsed.get(key := (corpus.id, at, corpus.version))) is None:
            glossary = await self.get(corpus, corpus.glossary_seq)
            while glossary.version > at:
                glossary = await self.get(corpus, glossary.previous)
            terms = self._parsed[key] = await in_thread(Terms, glossary.text, glossary.version)
        return terms


def _described(event: Event) -> Glossary:
    fact = event.glossary_set
    return Glossary(
        text=fact.content.text,
        version=event.seq,
        previous=fact.previous,
        create_time=event.time,
        erased=event.erased,
    )
