"""Checks an uploaded bundle, package or certificate. The file is untrusted, so that happens in a limited process."""

import asyncio
import resource
import shutil
from contextlib import closing
from datetime import UTC
from functools import partial
from hashlib import file_digest
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from google.protobuf.json_format import MessageToDict

from leafscar.errors import LeafscarError, ResourceExhausted
from leafscar.processes import ProcessPool, WorkerDied
from leafscar.record.bundle import Verified
from leafscar.record.certificate import Certified
from leafscar.record.files import verify_file
from leafscar.record.package import summary_of
from leafscar.record.times import written

MOST_BYTES = 1 << 30
_MOST_MEMORY, _MOST_SECONDS = 2 << 30, 3600
_LISTED = 10

Report = dict[str, Any]
"""What `check.html` shows. It has none of the file's text, so it can go in a URL."""


async def check(upload: IO[bytes], verifier_keys: list[str]) -> Report:
    with NamedTemporaryFile() as copy, closing(ProcessPool(1, _limit)) as pool:
        await asyncio.to_thread(shutil.copyfileobj, upload, copy)
        copy.flush()
        try:
            return await asyncio.wrap_future(pool.submit(partial(_report, Path(copy.name), verifier_keys)))
        except WorkerDied:
            raise ResourceExhausted(
                "The file could not be checked here: it needs more memory or time than a check may take.",
                field="file",
            ) from None


def _limit() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (_MOST_SECONDS, _MOST_SECONDS))


def _report(path: Path, verifier_keys: list[str]) -> Report:
    with path.open("rb") as file:
        report: Report = {"sha256": file_digest(file, "sha256").hexdigest()}
        file.seek(0)
        try:
            verified = verify_file(file, verifier_keys)
        except LeafscarError as error:
            return report | {"problem": str(error)[:500]}
    if isinstance(verified, list):
        return report | {"certificates": len(verified), "erasures": [*map(_erasure, verified[:_LISTED])]}
    if isinstance(verified, Verified):
        about = {
            "run": verified.run,
            "answers": len(verified.answers),
            "incomplete": bool(verified.incomplete),
        }
        return report | about | {"summary": MessageToDict(summary_of(verified))}
    return report | {"summary": MessageToDict(verified.summary)}


def _erasure(certified: Certified) -> Report:
    fact = certified.erasure.erasure_applied
    return {
        "kind": "Disposal" if fact.disposal else "Erasure",
        "time": written(certified.erasure.time.ToDatetime(UTC)),
        "corpus": certified.corpus,
        "by": certified.by,
        "reason": fact.content.reason[:200],
        "versions": len(fact.versions),
        "runs": len(fact.erased_runs) + len(fact.redacted_runs),
    }
