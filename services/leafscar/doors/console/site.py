"""What the console's pages share: the RPCs, the session cookie and the templates."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

import jinja2
from google.protobuf.json_format import MessageToDict
from starlette.responses import HTMLResponse, RedirectResponse, Response

from leafscar.doors.console import texts
from leafscar.doors.console.intake import Intake
from leafscar.doors.rpc import Rpc
from leafscar.governance.access.sessions import LIFETIME, Sessions
from leafscar.harness.state import version_of
from leafscar.ledger import Keyring
from leafscar.report.templates import environment
from leafscar.selectors import written_label
from leafscar.v1 import audit_pb2, retention_pb2, review_pb2

PAGE = 50
"""The rows in one page of a list."""


def url(path: str, /, **query: object) -> str:
    """Empty parameters are left out."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{path}?{given}" if given else path


TEMPLATES = environment(jinja2.PackageLoader("leafscar.doors.console"), enable_async=True)
TEMPLATES.globals |= {
    "url": url,
    "version_of": version_of,
    "audit": audit_pb2,
    "retention": retention_pb2,
    "review": review_pb2,
}
TEMPLATES.filters |= {
    "label": written_label,
    "plain": texts.plain,
    "ordinal": texts.ordinal,
    "as_dict": MessageToDict,
}
TEMPLATES.filters["brief"] = lambda time: time.ToDatetime().strftime("%-d %b %Y, %H:%M")


async def html(template: str, status: int = 200, /, **context: Any) -> Response:
    return HTMLResponse(await TEMPLATES.get_template(template).render_async(context), status)


def go_to(path: str, /, **query: object) -> Response:
    return RedirectResponse(url(path, **query), 303)


@dataclass(frozen=True)
class Site:
    rpcs: Mapping[str, Rpc]
    sessions: Sessions
    keys: Keyring
    url: str
    intake: Intake | None
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while an uploaded file is checked."""

    @property
    def is_secure(self) -> bool:
        return self.url.startswith("https://")

    def cookie(self, purpose: str = "session") -> str:
        """The name has the port, since a host's ports share cookies. Only the host can set a `__Host-` cookie."""
        return f"{'__Host-' if self.is_secure else ''}leafscar-{purpose}-{urlsplit(self.url).port or ''}".removesuffix(
            "-"
        )

    def secret(self, purpose: str, *parts: str) -> str:
        """A derived secret, the same on every replica."""
        return "".join(self.keys.hide(purpose, half, *parts) for half in "ab")

    def signed_in(self, response: Response, token: str) -> Response:
        """Sets the session cookie. An empty token signs the user out."""
        seconds = int(LIFETIME.total_seconds()) if token else 0
        response.set_cookie(
            self.cookie(), token, seconds, secure=self.is_secure, httponly=True, samesite="lax"
        )
        return response
