"""Finds an OpenID Connect issuer's signing keys by discovery, and caches them."""

import asyncio
import json
import math
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import jwt
from yarl import URL

from leafscar.errors import FailedPrecondition, InvalidArgument, Unauthenticated, Unavailable
from leafscar.operations.outbound import LOOPBACK_HOSTS, proxy_for, read_reply

_REFETCH_AT_MOST_EVERY = 10.0  # So that made-up key ids cannot turn us against the issuer.
_KEYS_FRESH_FOR = 600.0  # A key that the issuer withdraws stops working within this time.
_KEYS_USABLE_FOR = 3600.0  # How long cached keys ride out an outage of the issuer.


class SigningKeys:
    def __init__(self, issuer: str, clock: Callable[[], float] = time.monotonic) -> None:
        if not _is_protected(issuer):
            raise InvalidArgument(
                f"The OIDC issuer {issuer!r} is not protected by TLS. Set LEAFSCAR_OIDC_ISSUER to an https URL."
            )
        self._issuer, self._clock = issuer, clock
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = -math.inf
        self._outage = ""
        self._fetching = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    async def key(self, key_id: str | None, algorithm: str) -> jwt.PyJWK:
        known = self._find(key_id) is not None
        age = self._clock() - self._fetched
        # While one caller waits for the issuer, the others go on with a key that is still usable.
        if not known or age > (_KEYS_USABLE_FOR if self._fetching.locked() else _KEYS_FRESH_FOR):
            await self._refresh()
        key = self._find(key_id)
        if self._outage and (key is None or self._clock() - self._fetched > _KEYS_USABLE_FOR):
            raise Unavailable(self._outage)
        if key is None or key.get("alg", algorithm) != algorithm:
            raise Unauthenticated("The token is signed with a key that its issuer does not list.")
        return jwt.PyJWK(key, algorithm)

    async def discover(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The issuer's metadata and its signing keys, as they are now."""
        try:
            metadata = await self._get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
            if metadata.get("issuer") != self._issuer:
                raise ValueError(f"it calls itself {metadata.get('issuer')!r:.300}")
            if not _is_protected(location := str(metadata.get("jwks_uri"))):
                raise ValueError("its `jwks_uri` is not an https URL")
            if not isinstance(keys := (await self._get(location)).get("keys"), list):
                raise ValueError(f"{location} is not a key set")
        except (aiohttp.ClientError, TimeoutError, ValueError, FailedPrecondition) as error:
            raise Unavailable(
                f"Could not get the keys of the OIDC issuer {self._issuer}: "
                f"{str(error) or 'it did not answer in time'}. Check that the issuer can be reached, and that "
                "LEAFSCAR_OIDC_ISSUER is exactly the `iss` of its tokens."
            ) from None
        return metadata, [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def _find(self, key_id: str | None) -> dict[str, Any] | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.get("kid") == key_id), None)

    async def _refresh(self) -> None:
        async with self._fetching:
            if self._clock() - self._tried < _REFETCH_AT_MOST_EVERY:
                return
            try:
                _, self._keys = await self.discover()
                self._fetched, self._outage = self._clock(), ""
            except Unavailable as outage:
                self._outage = str(outage)
            self._tried = self._clock()

    async def _get(self, url: str) -> dict[str, Any]:
        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5))
        async with self._session.get(url, allow_redirects=False, proxy=proxy_for(URL(url))) as response:
            document = json.loads(await read_reply(response, url)) if response.status == 200 else None
        if not isinstance(document, dict):
            raise ValueError(f"{url} answered {response.status} with no JSON object")
        return document


def _is_protected(url: str) -> bool:
    try:
        parsed = URL(url)
    except ValueError:
        return False
    return parsed.scheme == "https" or (parsed.scheme == "http" and parsed.host in LOOPBACK_HOSTS)
