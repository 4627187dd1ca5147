"""Streams a package, with one run in memory at a time."""

import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import IO, Any, cast
from zipfile import ZIP_DEFLATED, ZipFile

from google.protobuf.json_format import MessageToDict
from sqlalchemy import exists, func, select

from leafscar import report
from leafscar.audit.export import PIECE_BYTES, Prover
from leafscar.corpus.catalog import Corpus
from leafscar.errors import Erased, InvalidArgument, NotFound, PermissionDenied
from leafscar.governance import selection
from leafscar.governance.access.reading import Reader
from leafscar.ledger import Ledger, Sealer
from leafscar.ledger.postgres import Database, compiled
from leafscar.ledger.projections.tables import answers, governed_by, ratings, runs
from leafscar.operations.turns import in_thread
from leafscar.proof.notes import Signer
from leafscar.record import package
from leafscar.record.bundle import verify_bundle
from leafscar.v1.audit_pb2 import ExportPackageRequest, ExportPackageResponse
from leafscar.v1.common_pb2 import RunSelector

MOST_RUNS = 10_000

_ERASURES = """SELECT count(*) FROM erasures WHERE runs && %(runs)s OR notes && ARRAY(
                   SELECT user_id || '#1' FROM runs WHERE name = ANY (%(runs)s) AND user_id IS NOT NULL)"""
_ALL_ERASURES = "SELECT count(*) FROM erasures"


@dataclass(frozen=True)
class Packer:
    ledger: Ledger
    sealer: Sealer
    prover: Prover

    async def export(
        self, corpus: Corpus | None, names: list[str], request: ExportPackageRequest, reader: Reader
    ) -> AsyncIterator[ExportPackageResponse]:
        if request.only_returned and request.everything_read:
            raise InvalidArgument(
                "Ask for only what was returned, or for everything that was read. Not both."
            )
        guard = _ErasureGuard(self.ledger.database, names)
        await guard.check()
        anchor, archive = await self.prover.anchor(), _Archive(self.ledger.keys.verifier_keys)
        for done, name in enumerate(names, 1):
            evidence = await self.prover.evidence(
                name, reader, everything_read=request.everything_read, under=anchor.signed
            )
            await guard.check()
            data = await self.prover.bundle(evidence, anchor)
            await in_thread(archive.add_run, data)
            for piece in archive.pieces():
                yield ExportPackageResponse(data=piece, done=done, total=len(names))
        about = {
            "leafscarPackage": package.FORMAT,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "corpus": corpus.name if corpus else None,
            "selector": MessageToDict(request.selector),
            "onlyReturned": not request.everything_read,
            "checkpoint": anchor.signed.note,
        }
        await in_thread(archive.finish, about, self.ledger.keys.signer)
        for piece in archive.pieces():
            yield ExportPackageResponse(data=piece, done=len(names), total=len(names))

    async def selected(self, corpus: Corpus | None, selector: RunSelector, reader: Reader) -> list[str]:
        """Oldest first. A rollout comes in the bundle of the run that fuses it, unless it was answered or rated."""
        if selector.conversation and corpus:
            await self._check_whole(corpus, selector.conversation)
        if selector.document_id and corpus:
            await self.sealer.catch_up(corpus.id)
        if closed := await selection.passed_over(self.ledger, corpus, selector, reader):
            raise PermissionDenied(
                f"The package might lack runs: the words and labels of {closed:,} are closed to you, because another "
                "corpus governs them too. Select by user or period, or have an auditor of all of them export it."
            )
        query = select(runs.c.name).where(*selection.run_conditions(self.ledger, corpus, selector, reader))
        answered = exists().where(answers.c.run == runs.c.name) | exists().where(ratings.c.run == runs.c.name)
        query = query if selector.runs else query.where(runs.c.rollout_of.is_(None) | answered)
        query = query.order_by(runs.c.created, runs.c.name).limit(MOST_RUNS + 1)
        names = [name for (name,) in await self.ledger.database.rows(*compiled(query))]
        if missing := set(selector.runs).difference(names):
            raise NotFound(
                f"{min(missing)[:100]!r} is not a run here, or does not match the rest of the selector."
            )
        if not names:
            raise NotFound("No run matches, so there is nothing to export.")
        if len(names) > MOST_RUNS:
            raise InvalidArgument(
                f"A package holds at most {MOST_RUNS:,} runs, and more match. Export a period at a time."
            )
        return names

    async def _check_whole(self, corpus: Corpus, run: str) -> None:
        """A package that is said to hold a conversation must not lack its beginning."""
        query = select(func.bool_or(governed_by(corpus.id)), func.bool_and(governed_by(corpus.id).is_(True)))
        if await self.ledger.database.rows(*compiled(query.where(selection.turns_of(run)))) == [
            (True, False)
        ]:
            raise InvalidArgument(
                f"The conversation did not begin in {corpus.name}. Name a corpus of its first run."
            )


@dataclass
class _ErasureGuard:
    """Stops an export when an erasure affects any of its runs, so that erased text is not sent afterwards."""

    database: Database
    names: list[str]
    _anywhere: int | None = None
    _ours: int | None = None

    async def check(self) -> None:
        [(anywhere,)] = await self.database.rows(_ALL_ERASURES)
        if anywhere != self._anywhere:
            [(ours,)] = await self.database.rows(_ERASURES, {"runs": self.names})
            if self._ours not in (None, ours):
                raise Erased("Text of these runs was erased during the export. Export them again.")
            self._anywhere, self._ours = anywhere, ours


class _Archive:
    """A ZIP file that is streamed out as it is written."""

    def __init__(self, verifier_keys: list[str]) -> None:
        self._keys, self._written = verifier_keys, bytearray()
        self._zip = ZipFile(cast(IO[bytes], self), "w", ZIP_DEFLATED)
        self._files: dict[str, str] = {}
        self._entries: list[dict[str, Any]] = []
        self._rows: list[report.Row] = []

    def write(self, data: bytes) -> int:
        self._written += data
        return len(data)

    def flush(self) -> None:
        pass

    def add_run(self, bundle: bytes) -> None:
        """Adds a bundle. The run's page and manifest entry come from verifying that bundle, as a reader will."""
        verified = verify_bundle(bundle.split(b"\n"), self._keys)
        self._add(package.bundle_path(verified.run), bundle)
        self._add(package.page_path(verified.run), report.render(verified, own_key=False).encode())
        self._entries.append(package.entry_of(verified))
        self._rows.append(report.Row.of(verified))

    def finish(self, about: dict[str, Any], signer: Signer) -> None:
        self._add(package.INDEX, report.render_index(about, self._rows).encode())
        manifest = json.dumps(
            about | {"runs": self._entries, "files": self._files}, ensure_ascii=False, indent=1
        ).encode()
        self._zip.writestr(package.MANIFEST, manifest)
        self._zip.writestr(package.SIGNATURE, signer.sign(package.statement(manifest)))
        self._zip.close()

    def pieces(self) -> Iterator[bytes]:
        while piece := bytes(self._written[:PIECE_BYTES]):
            del self._written[:PIECE_BYTES]
            yield piece

    def _add(self, path: str, data: bytes) -> None:
        self._files[path] = sha256(data).hexdigest()
        self._zip.writestr(path, data)
