"""The HTTP client of every model server: the embedder's, the reranker's and a policy's."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import aiohttp
import orjson
from yarl import URL

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.operations.outbound import proxy_for, read_reply
from leafscar.search.models.refusals import Busy, Refused, error_for

_CONNECT_SECONDS = 10
_LOOKUP_SECONDS = 5
_DETAIL_BYTES = 4000
_AZURE_HOSTS = (
    ".openai.azure.com",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
    ".openai.azure.us",
)
_ROUTES = re.compile(r"/(?:chat/completions|completions|embeddings|embed|rerank)$")


def is_azure(url: URL) -> bool:
    return (url.host or "").endswith(_AZURE_HOSTS) or "/openai/deployments/" in url.path


class Endpoint:
    """A JSON API whose failures become our errors. Cancelling a call closes it.

    Once the server has asked for a wait, no request goes to it until that is over.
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
        """`path` is where `post` goes. A bare host gains `/v1`; if `always_versioned`, so does any path with no version
        in it. `advise` derives a remedy from the body of a refusal whose status suggests none."""
        self._base = base = URL(base_url)
        if base.scheme not in ("http", "https") or not base.host:
            raise FailedPrecondition(f"The {role}'s URL must start with http:// or https:// and name a host.")
        self.prefix = _prefix(base, always_versioned)
        self.root = self.prefix.removesuffix("/v1")
        self._path = f"{self.prefix}/{path}"
        shown = base.with_path(self._path) if path else base
        self.label = f"The {role} at {shown.with_user(None).with_query(None)}"
        self._headers = _credentials(base, api_key) if api_key else {}
        self._quiet_until = 0.0
        self._timeout, self._advise = timeout, advise
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, body: dict[str, Any], path: str = "", *, patience: float = 0, backs_off: bool = False
    ) -> Any:
        """Posts JSON, honouring retry delays for `patience` seconds in all. `backs_off` also retries a bare 429."""
        deadline, sent = time.monotonic() + patience, orjson.dumps(body)
        for attempt in count():
            await self._wait_if_asked(deadline - time.monotonic())
            try:
                return await self.request(path or self._path, sent)
            except Busy as busy:
                if not (busy.retry_after or backs_off):
                    raise
                self._keep_quiet(busy.retry_after or min(2.0**attempt, 30))

    async def look_up(self, path: str) -> Mapping[str, Any]:
        """Gets the server's description of itself, from a path that only some servers have. Empty if it has none."""
        with suppress(Unavailable, FailedPrecondition):
            if isinstance(found := await self.request(path, timeout=_LOOKUP_SECONDS), dict):
                return found
        return {}

    async def request(
        self,
        path: str,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """One attempt to post JSON to a path from the server's root or, with no `body`, to get that path."""
        seconds = timeout or self._timeout
        if body is not None:
            await self._wait_if_asked(seconds)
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
                # The caps on runs and ingests bound the connections.
                connector=aiohttp.TCPConnector(limit=0),
                proxy=proxy_for(self._base),
            )
        return self._session

    async def _failure(self, response: aiohttp.ClientResponse) -> Unavailable | Refused:
        detail = ""
        with suppress(FailedPrecondition):  # Its status says enough.
            detail = (await read_reply(response, self.label))[:_DETAIL_BYTES].decode(errors="replace")
        error = error_for(self.label, response.status, response.headers, detail, self._advise)
        if isinstance(error, Busy):
            self._keep_quiet(error.retry_after)
        return error

    def _keep_quiet(self, seconds: float) -> None:
        self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)

    async def _wait_if_asked(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while (seconds := self._quiet_until - time.monotonic()) > 0:
            if self._quiet_until > deadline:
                busy = Busy(
                    f"{self.label} has met its rate limit, and asks for a wait of {math.ceil(seconds):,} s."
                )
                busy.retry_after = seconds
                raise busy
            await asyncio.sleep(seconds)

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


def _prefix(url: URL, always_versioned: bool) -> str:
    """The path prefix of the API's routes. A URL from a provider's portal often ends in a route."""
    given = url.path.rstrip("/")
    if _ROUTES.search(given) or "/openai/deployments/" in given:
        return _ROUTES.sub("", given)
    if is_azure(url) and given in ("", "/openai"):
        return "/openai/v1"
    return given if (re.search(r"/v\d", given) if always_versioned else given) else f"{given}/v1"


def _credentials(url: URL, key: str) -> dict[str, str]:
    """Azure takes API keys in a header of its own. Only Entra's tokens, which are JWTs, go as bearer tokens."""
    return (
        {"api-key": key}
        if is_azure(url) and not key.startswith("eyJ")
        else {"Authorization": f"Bearer {key}"}
    )


def _parse(content: bytes) -> Any:
    """orjson is far quicker on vectors, but refuses the lone surrogates that a model can write."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return json.loads(content)
