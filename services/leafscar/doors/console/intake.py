"""Hands a file to the intake, unread, with the session of whoever chose it."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from leafscar.errors import Unavailable, by_reason
from leafscar.operations.outbound import read_reply

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, total=3600)


@dataclass(frozen=True)
class Intake:
    url: str
    ca_file: Path | None = None

    async def send(
        self, token: str, corpus: str, document_id: str, file: IO[bytes], options: Sequence[tuple[str, str]]
    ) -> dict[str, Any]:
        """The report of `leafscar ingest --json`."""
        path = f"/corpora/{quote(corpus, safe='')}/documents/{quote(document_id, safe='')}"
        url = URL(f"{self.url.rstrip('/')}{path}?{urlencode(options)}", encoded=True)
        headers = {"authorization": f"Bearer {token}", "content-type": "application/octet-stream"}
        try:
            trust = ssl.create_default_context(cafile=self.ca_file)
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT) as session,
                session.put(
                    url, data=file, headers=headers, ssl=trust, allow_redirects=False, expect100=True
                ) as reply,
            ):
                report: dict[str, Any] = orjson.loads(await read_reply(reply, "The intake"))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(
                f"The intake, which reads files, does not answer ({type(error).__name__})."
            ) from None
        if not reply.ok:
            raise by_reason(str(report.get("code")).upper())(str(report.get("message")))
        return report
