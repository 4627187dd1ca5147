"""Finds documents as people name them: by title or file name. A reader finds nothing by a title that is withheld."""

from dataclasses import dataclass
from typing import LiteralString

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents, mark_deleted, not_found
from leafscar.errors import NotFound
from leafscar.governance.access.listings import Listings
from leafscar.governance.access.reading import MAY_READ, Reader
from leafscar.ledger import Ledger
from leafscar.ledger.projections.spelling import words_of
from leafscar.v1.corpus_pb2 import DocumentVersion

_SUGGESTIONS, _MOST_WORDS = 5, 50
# An auditor, who may read what is deleted, may also know the id of any document.
_KNOWN = f"""
    WITH known AS NOT MATERIALIZED (
        SELECT version, document_key, valid_to, id_words, title, ltrim(title || ' ' || id_words) AS name FROM versions,
        LATERAL (SELECT {MAY_READ} AS is_open) access,
        LATERAL (SELECT CASE WHEN is_open THEN title_words ELSE '' END AS title) shown
        WHERE corpus = %(corpus)s AND NOT erased AND (is_open OR %(with_deleted)s))
    SELECT version FROM known WHERE (valid_to IS NULL OR %(with_deleted)s AND NOT EXISTS (
        SELECT FROM versions later WHERE later.document_key = known.document_key AND later.version > known.version))"""
_MATCHING = """AND name LIKE ALL (%(parts)s::text[])
               AND (%(after)s = 0 OR (name, version) > (SELECT name, version FROM known WHERE version = %(after)s))
               ORDER BY name, version"""
_ALIKE = "AND word_similarity(%(typed)s, name) >= 0.4 ORDER BY word_similarity(%(typed)s, name) DESC, version"
_NAMED = (
    "AND (title = %(typed)s OR strpos(id_words, %(typed)s) > 0) ORDER BY title <> %(typed)s, length(id_words)"
)


@dataclass(frozen=True)
class Directory:
    ledger: Ledger
    documents: Documents
    listings: Listings

    async def page(
        self, corpus: Corpus, reader: Reader, name: str, after: int, limit: int
    ) -> list[DocumentVersion]:
        """The documents whose title or id has each part of `name`, in the order of their titles."""
        return await self._select(corpus, reader, _MATCHING, name, limit, after)

    async def suggestions(self, corpus: Corpus, reader: Reader, name: str) -> list[DocumentVersion]:
        return await self._select(corpus, reader, _ALIKE, name, _SUGGESTIONS)

    async def id_of(self, corpus: Corpus, reader: Reader, name: str) -> str:
        """`name` itself if it is an id, or else the id of the one document with that title or file name."""
        if await self.documents.get(corpus, name):
            return name
        found = await self._select(corpus, reader, _NAMED, name, limit=100)
        named = [each.id for each in found if words_of(name) in _names_of(each)]
        if len(named) == 1:
            return named[0]
        if named:
            raise NotFound(f"Several documents have that name: {_listed(named)}.", field="document_id")
        if alike := [each.id for each in await self.suggestions(corpus, reader, name)]:
            raise NotFound(f"{not_found(corpus, name)} Did you mean {_listed(alike)}?", field="document_id")
        raise not_found(corpus, name)

    async def _select(
        self, corpus: Corpus, reader: Reader, clauses: LiteralString, name: str, limit: int, after: int = 0
    ) -> list[DocumentVersion]:
        if not (words := words_of(name)[:_MOST_WORDS]) and name:
            return []
        parameters = {
            "corpus": corpus.id,
            "typed": " ".join(words),
            "parts": [f"%{word}%" for word in words],  # A word has no wildcard.
            "after": after,
            "limit": limit,
        }
        found = await self.ledger.database.rows(
            f"{_KNOWN} {clauses} LIMIT %(limit)s", reader.parameters | parameters
        )
        described = await self.documents.numbered(version for (version,) in found)
        versions = [described[version] for (version,) in found if version in described]
        await self.listings.withhold(reader, versions)
        async with self.ledger.database.connection() as connection:
            await mark_deleted(connection, self.ledger.keys, corpus, versions)
        return versions


def _names_of(version: DocumentVersion) -> list[list[str]]:
    """The words of its title, of its id, and of its file name with and without the extension."""
    file = version.id.rpartition("/")[2]
    return [
        words
        for name in (version.title, version.id, file, file.rpartition(".")[0])
        if (words := words_of(name))
    ]


def _listed(ids: list[str]) -> str:
    return " or ".join(repr(each[:200]) for each in ids[:_SUGGESTIONS])
