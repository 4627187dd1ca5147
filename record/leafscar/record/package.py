"""A package: many runs' bundles and pages in a ZIP file, under a signed manifest. docs/formats.md specifies it."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import IO
from zipfile import BadZipFile, ZipFile

from leafscar.harness.fold import ENDINGS
from leafscar.proof import ProofError
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.record.bundle import Json, Verified, readable, verify_bundle
from leafscar.record.sources import Sourced
from leafscar.record.stamps import Dated, Dating
from leafscar.v1.audit_pb2 import Verification

FORMAT = 1
MANIFEST, SIGNATURE, INDEX = "manifest.json", "manifest.sig", "index.html"
_MOST_BYTES = 1 << 30  # Of one file in it, unpacked.


@dataclass(frozen=True)
class VerifiedPackage:
    checkpoint: Checkpoint
    manifest: Json
    summary: Verification
    dated: Dated
    sourced: set[Sourced]


def statement(manifest: bytes) -> str:
    """What is signed. It has two lines, so it cannot pass for a checkpoint."""
    return f"Leafscar package {FORMAT}\n{sha256(manifest).hexdigest()}\n"


def bundle_path(run: str) -> str:
    return f"{run}.leafscar.jsonl"


def page_path(run: str) -> str:
    return f"{run}.html"


def entry_of(verified: Verified) -> Json:
    """A run's entry in the manifest."""
    withheld = {"passages": verified.withheld_passages, "contents": verified.withheld_contents}
    return {"run": verified.run, "withheld": withheld}


def summary_of(verified: Verified) -> Verification:
    """What was checked in a bundle that came alone."""
    tally = Tally(Verification(ok=not verified.incomplete, checkpoints=1))
    tally.add(verified)
    tally.summary.not_checked.extend(tally.not_checked())
    return tally.summary


def verify_package(
    file: IO[bytes], verifier_keys: Sequence[str], dating: Dating | None = None
) -> VerifiedPackage:
    """Holds one run in memory at a time."""
    try:
        with readable("a package"), ZipFile(file) as archive:
            return _verify(archive, verifier_keys, dating)
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise ProofError(f"The package's ZIP file is damaged: {error}.") from error


def _verify(archive: ZipFile, verifier_keys: Sequence[str], dating: Dating | None) -> VerifiedPackage:
    # 1. The manifest is signed by a key that the caller supplied.
    signed, written = open_note(_read(archive, SIGNATURE).decode(), verifier_keys), _read(archive, MANIFEST)
    if (manifest := json.loads(written))["leafscarPackage"] != FORMAT:
        raise ProofError(f"This release cannot read a package of format {manifest['leafscarPackage']!r}.")
    if signed != statement(written):
        raise ProofError("The manifest is not the one that was signed.")
    checkpoint = Checkpoint.parse(open_note(manifest["checkpoint"], verifier_keys))
    # 2. The package holds the files that the manifest lists, unchanged, and no others.
    names = [name for name in archive.namelist() if not name.endswith("/")]
    if others := Counter(names) - Counter([MANIFEST, SIGNATURE, *manifest["files"]]):
        raise ProofError(f"The package holds a file that its manifest does not list: {min(others)!r}.")
    for name, digest in manifest["files"].items():
        if sha256(_read(archive, name)).hexdigest() != digest:
            raise ProofError(f"{name} is not the file that the manifest lists.")
    # 3. Each run's bundle verifies, under the manifest's checkpoint, and withholds what the manifest says.
    tally, dated, sourced = Tally(Verification(ok=True, checkpoints=1)), [], set[Sourced]()
    for entry in manifest["runs"]:
        lines = _read(archive, bundle_path(entry["run"])).split(b"\n")
        verified = verify_bundle(lines, verifier_keys, vouched_for=True, dating=dating)
        if (entry_of(verified), verified.checkpoint) != (entry, checkpoint):
            raise ProofError(f"The bundle of {entry['run']} is not as the manifest describes it.")
        tally.add(verified)
        dated.append(verified.dated)
        sourced |= verified.sourced
    tally.summary.not_checked.extend(tally.not_checked())
    return VerifiedPackage(checkpoint, manifest, tally.summary, Dated.of_all(dated), sourced)


def _read(archive: ZipFile, name: str) -> bytes:
    try:
        info = archive.getinfo(name)
    except KeyError:
        raise ProofError(f"The package lacks {name}.") from None
    if info.file_size > _MOST_BYTES:
        raise ProofError(f"{name} unpacks to over {_MOST_BYTES >> 30} GB, which is the limit.")
    return archive.read(info)


@dataclass
class Tally:
    """Counts what was checked in a set of bundles, and what could not be checked."""

    summary: Verification
    passages: int = 0
    contents: int = 0
    prompts: int = 0
    answers: int = 0
    unfinished: int = 0

    def add(self, verified: Verified) -> None:
        summary, events = self.summary, [event for events in verified.streams.values() for event in events]
        summary.runs += 1
        summary.events += len(events)
        summary.passages += verified.passages
        summary.prompts += verified.prompts
        summary.answers += verified.answers_checked
        summary.erased_events += sum(event.erased for event in events)
        self.passages += verified.withheld_passages
        self.contents += verified.withheld_contents
        self.prompts += sum(event.HasField("prompt_issued") for event in events) - verified.prompts
        self.answers += len(verified.answers) - verified.answers_checked
        self.unfinished += verified.history[-1].WhichOneof("fact") not in ENDINGS

    def not_checked(self) -> Iterator[str]:
        lacks = {
            "Passages not compared with their commitments, as they are withheld": self.passages,
            "Reasoning and calls not compared with their commitments, as they are withheld": self.contents,
            "Prompts not replayed, as text in them is withheld or erased": self.prompts,
            "Answers whose citations and figures were not checked again, as they are withheld or erased": self.answers,
            "Runs whose end is not here": self.unfinished,
        }
        return (f"{what}: {count:,}." for what, count in lacks.items() if count)
