"""A JSON endpoint of a model server, whose failures become our errors."""

from typing import Any

import aiohttp
import orjson
from yarl import URL

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.models.proxy import proxy_for
from leafscar.models.replies import read_reply

_REMEDIES = {
    401: "Check the API key.",
    403: "Check the API key.",
    404: "Check the URL and the model's name.",
}


class InputRefused(FailedPrecondition):
    """The server would not take this input, most often because it is too long."""


class Endpoint:
    """Posts to one path under `/v1`.

    A server's error body may quote the input, and a URL may hold a password, so neither enters a message.
    """

    def __init__(self, role: str, base_url: str, path: str, api_key: str | None, timeout: float) -> None:
        base = URL(base_url)
        if base.scheme not in ("http", "https") or not base.host:
            raise FailedPrecondition(f"The {role}'s URL must start with http:// or https:// and name a host.")
        prefix = base.path.rstrip("/") or "/v1"
        self._url = base.with_path(f"{prefix}/{path}", keep_query=True)
        self._label = f"The {role} at {self._url.with_user(None).with_query(None)}"
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None

    async def post(self, body: dict[str, Any]) -> Any:
        if self._session is None:  # A session belongs to the loop that is running when it is made.
            timeout = aiohttp.ClientTimeout(total=self._timeout)
            self._session = aiohttp.ClientSession(
                headers=self._headers, timeout=timeout, proxy=proxy_for(self._url)
            )
        try:
            async with self._session.post(self._url, data=orjson.dumps(body)) as response:
                self._check(response.status)
                return orjson.loads(await read_reply(response, self._label))
        except TimeoutError:
            raise Unavailable(
                f"{self._label} did not answer in {self._timeout:g} s. Check its load, or raise the timeout."
            ) from None
        except aiohttp.ClientError as error:
            raise Unavailable(
                f"{self._label} cannot be reached ({type(error).__name__}). Check that it is running."
            ) from None
        except orjson.JSONDecodeError:
            raise self.misunderstood() from None

    def misunderstood(self) -> FailedPrecondition:
        return FailedPrecondition(f"{self._label} answered in an unknown form. Check the URL and the model.")

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _check(self, status: int) -> None:
        answered = f"{self._label} answered HTTP {status}."
        if status in (408, 429) or status >= 500:
            raise Unavailable(f"{answered} Try again, and see that server's log.")
        if status in (400, 413, 422):
            raise InputRefused(f"{answered} Check the model's name and its longest input.")
        if status != 200:
            raise FailedPrecondition(f"{answered} {_REMEDIES.get(status, 'Its log has the cause.')}")
