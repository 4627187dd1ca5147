"""The rule of an ingest: no document is replaced, made more visible or stripped of data unless the caller asks."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from leafscar.corpus import originals
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Version, select_versions
from leafscar.corpus.drafts import Draft, digest_of, objection
from leafscar.corpus.ingest import outcomes, walls
from leafscar.corpus.ingest.outcomes import Decision
from leafscar.corpus.originals import Original
from leafscar.corpus.sources import Relation, Sources, is_api, is_file
from leafscar.ledger import Keyring, passages
from leafscar.ledger.postgres import Connection, rows
from leafscar.ledger.projections.documents import name_digest
from leafscar.operations.turns import in_thread
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.corpus_pb2 import Document, IngestRequest

_HAD_READERS = """
    SELECT document_key FROM versions WHERE document_key = ANY (%(keys)s) AND readers <> '{}'
    UNION SELECT document_key FROM restricted_documents lost WHERE document_key = ANY (%(keys)s) AND had_readers
    AND NOT EXISTS (SELECT FROM versions WHERE document_key = lost.document_key)"""


@dataclass(frozen=True)
class Admission:
    keys: Keyring
    corpus: Corpus
    request: IngestRequest

    @property
    def sources(self) -> Sources:
        return Sources(self.keys, self.corpus)

    async def decide(
        self, connection: Connection, drafts: Mapping[int, Draft], current: Mapping[str, Version]
    ) -> dict[int, Decision]:
        """The decision for each draft, by its index in the batch."""
        stored = {at: (draft, current[draft.key]) for at, draft in drafts.items() if draft.key in current}
        recognised = {
            at
            for at, (draft, held) in stored.items()
            if draft.document.ocr_skipped and await _has_ocr(connection, held)
        }
        numbers = [held.described.version for _, held in stored.values()]
        files = await originals.latest(connection, self.keys, numbers)
        decisions = await in_thread(
            lambda: {
                at: self._replacing(
                    draft,
                    held,
                    files.get(held.described.version, Original()),
                    would_lose_ocr=at in recognised,
                )
                for at, (draft, held) in stored.items()
            }
        )
        new = {at: draft for at, draft in drafts.items() if at not in stored}
        decisions |= await self._refused_for_own_past(connection, new)
        refused = [drafts[at] for at, each in decisions.items() if each.lacks_readers]
        others = {at: draft for at, draft in new.items() if at not in decisions}
        decisions |= await self._refused_for_source(connection, others, refused)
        if not self.request.allow_public:
            lowered = await walls.lowered_by_new(connection, self.sources, new, sync=self.request.sync)
            decisions = dict.fromkeys(lowered, outcomes.LOWERS_WALL) | decisions
        for at, draft in new.items():
            if at not in decisions:
                owner = self.sources.owner_of(draft.document.origin)
                owner.restricted, owner.likeness = (
                    bool(draft.document.readers),
                    self.sources.likeness(draft.document),
                )
                decisions[at] = Decision(
                    facts.INGESTED_ADDED, owner=owner, original=originals.offered_by(draft.document)
                )
        return decisions

    def _replacing(self, draft: Draft, held: Version, file: Original, *, would_lose_ocr: bool) -> Decision:
        request, offered = self.request, draft.document
        merged = None if request.clear_metadata else _with_kept_metadata(draft, held)
        is_same = _is_same(merged or draft, held, file, would_lose_ocr=would_lose_ocr)
        earlier = held.owner or self.sources.owner_before(held.content)
        relation = self._relation(offered, held, earlier, is_same=is_same)
        if relation == Relation.OTHER and not request.allow_takeover:
            if is_same:
                return outcomes.COPY
            is_opened = not request.allow_public and _differs_only_by_having_no_readers(merged or draft, held)
            return outcomes.HAS_READERS if is_opened else outcomes.OTHER_SOURCE
        if refusal := self._refused_widening(offered, held, relation) or self._refused_lowering(
            offered, held, relation
        ):
            return refusal
        if relation == Relation.UNKNOWN and not request.allow_takeover:
            return outcomes.UNKNOWN_SOURCE

        stays = relation == Relation.PART or (relation == Relation.SAME_FILE and not request.allow_takeover)
        owner = copy(earlier) if stays and earlier else self.sources.owner_of(offered.origin)
        owner.restricted, owner.likeness = bool(offered.readers), self.sources.likeness(offered)
        keeps_url = relation != Relation.OTHER and not request.clear_metadata
        original = originals.offered_by(offered, file.source.url if keeps_url else "")
        # A URL can hold a name, so one that is replaced stays with an old version, which can be erased alone.
        has_moved = original and file.source.url not in ("", original.source.url)
        if is_same and (would_lose_ocr or not has_moved):
            # An export that is written anew each night has a new inode, which is not worth an event.
            is_recorded = held.owner and (held.owner.source, held.owner.file) == (owner.source, owner.file)
            claim = None if is_recorded else owner
            if would_lose_ocr:
                return Decision(facts.INGESTED_UNCHANGED, notice=outcomes.KEEPS_OCR, owner=claim)
            return _with_same_text(claim, original, file)
        if would_lose_ocr:
            return outcomes.NEEDS_OCR
        if merged and (cause := objection(merged.document, self.corpus.chunk_tokens)):
            remedy = "That includes the metadata that it was given before, which --clear-metadata drops."
            return Decision(facts.INGESTED_INVALID, f"{cause} {remedy}")
        notices = [outcomes.TAKEN_OVER] if relation == Relation.OTHER else []
        if held.described.readers and not offered.readers:
            notices.append(outcomes.OPENED)
        if walls.lowers(offered, held.described.denied):
            notices.append(outcomes.WALL_LOWERED)
        return Decision(
            facts.INGESTED_UPDATED, notice=" ".join(notices), owner=owner, merged=merged, original=original
        )

    def _may_be_public(self, document: Document) -> bool:
        """For a document with no readers. A manifest's row can say that it is public."""
        return self.request.allow_public or document.origin.names_readers

    def _refused_lowering(self, offered: Document, held: Version, relation: Relation) -> Decision | None:
        is_asked = self.request.allow_public or (offered.origin.names_denied and relation == Relation.OWN)
        return outcomes.LOWERS_WALL if walls.lowers(offered, held.described.denied) and not is_asked else None

    def _refused_widening(self, offered: Document, held: Version, relation: Relation) -> Decision | None:
        """Refuses to widen a document's readers, unless its own source names the new readers for it."""
        if not _widens(offered.readers, held.described.readers):
            return None
        if not offered.readers:
            is_asked = self.request.allow_public or (
                offered.origin.names_readers and relation == Relation.OWN
            )
            return None if is_asked else outcomes.HAS_READERS
        before, now = held.content.origin, offered.origin
        if before.names_readers and not now.names_readers and not self.request.allow_public:
            return outcomes.LINE_HAD_READERS
        was_singled_out = before.alone and not now.alone and not now.names_readers
        if (relation == Relation.SAME_FILE or was_singled_out) and not self.request.allow_takeover:
            return outcomes.FILE_HAS_OTHER_READERS
        return None

    def _relation(
        self, offered: Document, held: Version, owner: facts.Owner | None, *, is_same: bool
    ) -> Relation:
        """A version with no recorded source is the API's, unless it was a file. An identical file may claim it."""
        if (relation := self.sources.relation(offered.origin, owner)) != Relation.UNKNOWN:
            return relation
        if is_api(offered.origin):
            is_own = "format" not in held.content.metadata or "format" in offered.metadata
        else:
            is_own = is_same
        return Relation.OWN if is_own else Relation.UNKNOWN

    async def _refused_for_own_past(
        self, connection: Connection, new: Mapping[int, Draft]
    ) -> dict[int, Decision]:
        """Refuses new documents that had readers when deleted or lost, or that have readers under other ids."""
        refused = {}
        keys = {"keys": [each.key for each in new.values()]}
        deleted = {key for (key,) in await rows(connection, _HAD_READERS, keys)}
        twins = await self._twins(connection, [each.document for each in new.values()])
        likenesses = {
            at: self.sources.likeness(each.document) for at, each in new.items() if not each.document.readers
        }
        query = "SELECT likeness FROM versions WHERE likeness = ANY (%s) AND readers <> '{}'"
        originals = {each for (each,) in await rows(connection, query, (list(likenesses.values()),))}
        for at, draft in new.items():
            document = draft.document
            if not document.readers and not self._may_be_public(document):
                if draft.key in deleted:
                    refused[at] = outcomes.HAS_READERS
                elif twins[document.id]:
                    refused[at] = outcomes.FILE_HAS_READERS
                elif likenesses[at] in originals:
                    refused[at] = outcomes.ORIGINAL_HAS_READERS
            elif document.readers and not self.request.allow_takeover:
                for twin in twins[document.id]:
                    owner = twin.owner or self.sources.owner_before(twin.content)
                    is_theirs = self.sources.relation(document.origin, owner) == Relation.SAME_FILE
                    is_current = not twin.described.valid_to
                    if is_theirs and is_current and _widens(document.readers, twin.described.readers):
                        refused[at] = outcomes.FILE_HAS_OTHER_READERS
        return refused

    async def _twins(
        self, connection: Connection, new: Sequence[Document]
    ) -> defaultdict[str, list[Version]]:
        """By id, the restricted versions of the same file, current or deleted."""
        twins = defaultdict[str, list[Version]](list)
        by_file = defaultdict[str, list[str]](list)
        for document in new:
            if file := document.origin.file:
                by_file[self.sources.key(file)].append(document.id)
                by_file[file].append(document.id)  # As release 0.2.0 recorded it.
            if is_file(document) and not document.readers:
                by_file[name_digest(document.id)].append(document.id)
        if not by_file:
            return twins
        condition = "corpus = %s AND file = ANY (%s) AND readers <> '{}' AND (valid_to IS NULL OR deleted)"
        for twin in await select_versions(connection, self.keys, condition, (self.corpus.id, list(by_file))):
            if file := twin.owner.file if twin.owner else twin.content.origin.file:
                ids = by_file[file]
            else:  # Release 0.1.0 kept no origins, so its files are known by how their ids end.
                old = twin.content.id
                ids = [i for i in by_file[name_digest(old)] if i.endswith(f"/{old}") or old.endswith(f"/{i}")]
            for id_ in ids:
                twins[id_].append(twin)
        return twins

    async def _refused_for_source(
        self, connection: Connection, new: Mapping[int, Draft], refused: Collection[Draft]
    ) -> dict[int, Decision]:
        """Refuses new documents that would have more readers than their source, or the folder that contains them.

        A source counts as restricted if this batch omits the readers of another of its documents. Many apps share the
        API, so for the API these checks apply only in a sync.
        """
        request, decisions = self.request, {}
        offered = {
            at: each.document for at, each in new.items() if request.sync or not is_api(each.document.origin)
        }
        if not offered:
            return {}
        in_doubt = {self.sources.owner_of(draft.document.origin).source for draft in refused}
        enclosing = await self.sources.enclosing(connection, [each.origin for each in offered.values()])
        for (at, document), (own, nearest, is_within) in zip(offered.items(), enclosing, strict=True):
            is_wider = _widens(document.readers, nearest.readers)
            if not document.readers and not self._may_be_public(document):
                if (
                    own.restricted
                    or nearest.restricted
                    or self.sources.owner_of(document.origin).source in in_doubt
                ):
                    decisions[at] = outcomes.SOURCE_HAS_READERS
            elif (
                document.readers
                and is_within
                and nearest.restricted
                and is_wider
                and not request.allow_takeover
            ):
                decisions[at] = outcomes.FOLDER_HAS_OTHER_READERS
        return decisions


def _widens(new: Collection[str], old: Collection[str]) -> bool:
    return bool(old) and not (new and set(new) <= set(old))


def _with_same_text(claim: facts.Owner | None, offered: Original | None, held: Original) -> Decision:
    """Other bytes, or a first URL, are an update. The version stays, so no answer that cites it goes stale."""
    if offered is None or not originals.is_news(offered, held):
        return Decision(facts.INGESTED_UNCHANGED, owner=claim)
    before, now = held.source, offered.source
    is_update = held.HasField("source") and (before.sha256, before.url) != (now.sha256, now.url)
    ingested = facts.INGESTED_UPDATED if is_update else facts.INGESTED_UNCHANGED
    return Decision(ingested, owner=claim, original=offered, keeps_version=True)


def _is_same(draft: Draft, held: Version, file: Original, *, would_lose_ocr: bool) -> bool:
    offered = draft.document
    # After a restore, a document may have fewer readers and more walls than those in its digest.
    if set(offered.readers) != set(held.described.readers) or set(offered.denied) != set(
        held.described.denied
    ):
        return False
    if not would_lose_ocr:
        return draft.digest == held.digest
    is_same_file = bool(offered.source.sha256) and offered.source.sha256 == file.source.sha256
    return is_same_file and offered.metadata == held.content.metadata


def _differs_only_by_having_no_readers(draft: Draft, held: Version) -> bool:
    """True, for example, when a restricted folder has been copied and is ingested without its readers."""
    if draft.document.readers or not held.described.readers:
        return False
    document = copy(draft.document)
    document.readers.extend(held.content.readers)
    return digest_of(document) == held.digest


def _with_kept_metadata(draft: Draft, held: Version) -> Draft | None:
    """The draft plus the metadata that the stored version was given and the draft lacks. None if there is none."""
    offered, before = draft.document, held.content
    if is_api(offered.origin) and offered.metadata:  # An app states all of a document's metadata at once.
        return None
    from_file = set(offered.file_fields)
    # Earlier releases did not record which fields came from the file.
    was_from_file = set(before.file_fields) or from_file
    given = set(offered.metadata.fields) - from_file
    if not (kept := set(before.metadata.fields) - was_from_file - given - set(offered.cleared_fields)):
        return None
    document = copy(offered)
    for key in kept:
        document.metadata.fields[key].CopyFrom(before.metadata.fields[key])
    document.file_fields[:] = sorted(from_file - kept)
    return Draft(document, draft.key, digest_of(document))


async def _has_ocr(connection: Connection, held: Version) -> bool:
    async for row in passages.of_version(connection, held.described.version):
        if row.peek().ocr:
            return True
    return False
