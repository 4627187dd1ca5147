"""Which source owns a document. A source is a folder, a file that was ingested alone, or the API."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from leafscar.corpus.catalog import Corpus
from leafscar.ledger import Keyring
from leafscar.ledger.postgres import Connection, rows
from leafscar.v1.common_pb2 import Origin
from leafscar.v1.corpus_pb2 import Document
from leafscar.v1.service_facts_pb2 import DocumentAdded, Owner

_MOVED = """SELECT wanted, source FROM unnest(%s::text[] COLLATE "C") AS wanted,
            LATERAL (SELECT source FROM versions WHERE inode = wanted ORDER BY version DESC LIMIT 1) last"""
_LAST_VERSIONS = """
    SELECT name, version, restricted, readers, EXISTS (
        SELECT FROM versions WHERE (corpus, source) = (%(corpus)s, name) AND valid_to IS NULL AND readers = '{}')
    FROM unnest(%(names)s::text[] COLLATE "C") AS name,
    LATERAL (SELECT version, readers <> '{}' OR (erased AND restricted) AS restricted, readers FROM versions
             WHERE (corpus, source) = (%(corpus)s, name) ORDER BY version DESC LIMIT 1) last"""


class Relation(Enum):
    """How the source of an offered document relates to the owner of the stored one."""

    OWN = auto()
    """The same source, which may have moved. Or a folder that contains a file that was ingested alone before."""
    PART = auto()
    """A file from the owner's folder, ingested alone."""
    SAME_FILE = auto()
    """It is the same file, reached from a folder above or below the owner's."""
    UNKNOWN = auto()
    """No source is on record."""
    OTHER = auto()


class Standing(NamedTuple):
    """A source is restricted if it has no public document, and its last document, even if deleted, had readers."""

    restricted: bool = False
    readers: Sequence[str] = ()
    """The readers of the source's last document."""


class EnclosingSources(NamedTuple):
    """The sources whose readers a new document may have been meant to get."""

    own: Standing
    nearest: Standing
    """The standing of the nearest enclosing folder that is a source. It may be the document's own source."""
    is_within: bool
    """Whether that folder is inside the document's own source."""


def is_api(origin: Origin) -> bool:
    return not _name(origin)


def is_file(document: Document) -> bool:
    return bool(document.origin.file) and not document.origin.line


def _name(origin: Origin) -> str:
    return origin.container if origin.alone else origin.folder


@dataclass(frozen=True)
class Sources:
    keys: Keyring
    corpus: Corpus

    def key(self, name: str) -> str:
        return self.keys.hide("source", self.corpus.id, name)

    def owner_of(self, origin: Origin) -> Owner:
        file, inode = (self.key(name) if name else "" for name in (origin.file, origin.inode))
        return Owner(source=self.key(_name(origin)), file=file, inode=inode)

    def likeness(self, document: Document) -> str:
        if not is_file(document):
            return ""
        return self.keys.hide("likeness", self.corpus.name, document.id.rpartition("/")[2], document.text)

    def owner_before(self, content: DocumentAdded.Content) -> Owner | None:
        """The owner of a version that has none on record. Release 0.2.0 kept the origins of files, and no others."""
        return None if is_api(content.origin) else self.owner_of(content.origin)

    def relation(self, origin: Origin, owner: Owner | None) -> Relation:
        if owner is None:
            return Relation.UNKNOWN
        offered = self.owner_of(origin)
        if owner.source == offered.source or (owner.inode and owner.inode == offered.inode):
            return Relation.OWN
        if not owner.file or owner.file != offered.file:
            return Relation.OTHER
        if owner.source == self.key(origin.container):
            return Relation.OWN
        return Relation.PART if owner.source == self.key(origin.folder) else Relation.SAME_FILE

    def reach_of_sync(
        self, origins: Sequence[Origin], *, allow_takeover: bool
    ) -> Callable[[Owner | None], bool]:
        """Whether a sync of these origins' sources may delete an owner's document."""
        ours = [self.owner_of(origin) for origin in origins]
        names, api = (
            {each.source for each in ours} | {each.inode for each in ours if each.inode},
            self.key(""),
        )

        def may_delete(owner: Owner | None) -> bool:
            if owner is None:
                return allow_takeover
            return owner.source in names or owner.inode in names or (allow_takeover and owner.source != api)

        return may_delete

    async def enclosing(self, connection: Connection, origins: Sequence[Origin]) -> list[EnclosingSources]:
        inodes = {self.key(origin.inode) for origin in origins if origin.inode}
        moved: dict[str, str] = dict(await rows(connection, _MOVED, (list(inodes),)))
        # A version of release 0.2.0 has its source's name, where a later one has the key.
        places = {name for origin in origins for name in (_name(origin), origin.folder, *origin.folders)}
        aliases = {name: {name, self.key(name)} for name in places}
        for origin in origins:
            if former := moved.get(self.key(origin.inode)):
                aliases[_name(origin)].add(former)
        names = list(set().union(*aliases.values()))
        found = await rows(connection, _LAST_VERSIONS, {"corpus": self.corpus.id, "names": names})
        last, standings = {name: row for name, *row in found}, {}
        for place, known_as in aliases.items():
            if words := [last[name] for name in known_as if name in last]:
                _, restricted, readers, _ = max(words)
                standings[place] = Standing(
                    bool(restricted) and not any(public for *_, public in words), readers
                )

        def of(origin: Origin) -> EnclosingSources:
            folders = [*origin.folders] if origin.folder in origin.folders else [origin.folder]
            nearest = next((each for each in folders if each in standings), origin.folder)
            is_within = folders.index(nearest) < folders.index(origin.folder)
            own = standings.get(_name(origin), Standing())
            return EnclosingSources(own, standings.get(nearest, Standing()), is_within)

        return [of(origin) for origin in origins]
