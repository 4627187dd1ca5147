"""The HTTP client of every model server: the embedder's, the reranker's and a policy's."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import aiohttp
import orjson
from yarl import URL

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.models.proxy import proxy_for
from leafscar.models.replies import read_reply

_CONNECT_SECONDS = 10
_DETAIL_BYTES = 2000
_TRANSIENT = (408, 409, 429)
_BAD_INPUT = (400, 413, 422)
_REMEDIES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed: give the URL that it leads to."),
    **dict.fromkeys((401, 403), "Check the API key."),
    404: "Check the URL and the model's name.",
}


class Refused(FailedPrecondition):
    """The server will not serve the request."""

    detail = ""
    """Its own words. They may quote the input or the key, so they stay out of the message."""


class InputRefused(Refused):
    """The server would not take this input, most often because it is too long."""


class Endpoint:
    """A JSON API whose failures become our errors. Each call is one attempt, and cancelling it closes it.

    A server's error body may quote the input, and a URL may hold a password, so neither enters a message.
    """

    def __init__(
        self,
        role: str,
        base_url: str,
        path: str,
        api_key: str | None,
        timeout: float,
        *,
        always_versioned: bool = False,
        advise: Callable[[str], str] | None = None,
    ) -> None:
        """`path` is where `post` goes. A bare host gains `/v1`; if `always_versioned`, so does any path with
        no version in it. `advise` finds a remedy in the words of a refusal whose status suggests none."""
        self._base = base = URL(base_url)
        if base.scheme not in ("http", "https") or not base.host:
            raise FailedPrecondition(f"The {role}'s URL must start with http:// or https:// and name a host.")
        given = base.path.rstrip("/")
        complete = re.search(r"/v\d", given) if always_versioned else given
        self.prefix = given if complete else f"{given}/v1"
        self._path = f"{self.prefix}/{path}"
        shown = base.with_path(self._path) if path else base
        self.label = f"The {role} at {shown.with_user(None).with_query(None)}"
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout, self._advise = timeout, advise
        self._session: aiohttp.ClientSession | None = None

    async def post(self, body: dict[str, Any]) -> Any:
        return await self.request(self._path, orjson.dumps(body))

    async def request(
        self,
        path: str,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Posts JSON to a path from the server's root or, with no `body`, gets that path."""
        seconds = timeout or self._timeout
        content_type = {} if body is None else {"Content-Type": "application/json"}
        with self._our_errors(seconds):
            async with self._connected().request(
                "GET" if body is None else "POST",
                self._base.with_path(path, keep_query=True),
                data=body,
                headers={**content_type, **(headers or {})},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS),
            ) as response:
                if response.status != 200:
                    raise await self._failure(response)
                content = await read_reply(response, self.label)
        try:
            return _parse(content)
        except (ValueError, RecursionError):
            raise self.misunderstood("something other than JSON") from None

    def misunderstood(
        self, what: str = "JSON of an unknown form", remedy: str = "Check the URL and the model."
    ) -> FailedPrecondition:
        return FailedPrecondition(f"{self.label} answered with {what}. {remedy}")

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _connected(self) -> aiohttp.ClientSession:
        if self._session is None:  # A session belongs to the loop that is running when it is made.
            self._session = aiohttp.ClientSession(
                headers=self._headers,
                connector=aiohttp.TCPConnector(
                    limit=0
                ),  # The caps on runs and ingests bound the connections.
                proxy=proxy_for(self._base),
            )
        return self._session

    async def _failure(self, response: aiohttp.ClientResponse) -> Unavailable | Refused:
        status = response.status
        answered = f"{self.label} answered HTTP {status}."
        if status in _TRANSIENT or status >= 500:
            return Unavailable(f"{answered} Try again, and see its log.")
        detail = (await read_reply(response, self.label))[:_DETAIL_BYTES].decode(errors="replace")
        kind = InputRefused if status in _BAD_INPUT else Refused
        refusal = kind(f"{answered} {self._remedy(status, detail)}")
        refusal.detail = detail
        return refusal

    def _remedy(self, status: int, detail: str) -> str:
        if status in _REMEDIES:
            return _REMEDIES[status]
        if self._advise:
            return self._advise(detail)
        if status in _BAD_INPUT:
            return "Check the model's name and its longest input."
        return "Its log has the cause."

    @contextmanager
    def _our_errors(self, seconds: float) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorCertificateError:
            raise self.misunderstood("a certificate that is not trusted", "Set SSL_CERT_FILE.") from None
        except aiohttp.ClientError as error:
            raise Unavailable(
                f"{self.label} cannot be reached ({type(error).__name__}). Check that it is running."
            ) from None
        except TimeoutError:
            raise Unavailable(
                f"{self.label} did not answer in {seconds:g} s. Check its load, or raise the timeout."
            ) from None


def _parse(content: bytes) -> Any:
    """orjson is far quicker on vectors, but refuses the lone surrogates that a model can write."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return json.loads(content)
