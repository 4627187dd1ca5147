"""Checks OpenID Connect bearer tokens against their issuer's published keys."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import jwt
from yarl import URL

from leafscar.errors import InvalidArgument, Unauthenticated, Unavailable
from leafscar.operations.outbound import LOOPBACK_HOSTS, proxy_for

# No HMAC: with it, anyone could sign a token with the issuer's public key as the secret.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_CLOCK_SKEW = 30
_MOST_GROUPS = 2000
_REFETCH_AT_MOST_EVERY = 10.0  # So that made-up key ids cannot turn us against the issuer.
_KEYS_FRESH_FOR = 600.0  # A key that the issuer withdraws stops working within this time.
_KEYS_USABLE_FOR = 3600.0  # How long cached keys ride out an outage of the issuer.

_REFUSALS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired. Get a new one",
    jwt.ImmatureSignatureError: "is not valid yet. Check the clocks",
    jwt.InvalidAudienceError: "is meant for another audience",
    jwt.InvalidIssuerError: "comes from another issuer",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.MissingRequiredClaimError: "lacks an issuer, an audience or an expiry",
}


class Oidc:
    """Verifies tokens from one issuer. Error messages never repeat any part of a token."""

    def __init__(
        self,
        issuer: str,
        audience: str,
        groups_claim: str = "groups",
        name_claim: str = "sub",
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not _is_protected(issuer):
            raise InvalidArgument(
                f"The OIDC issuer {issuer!r} must be an https URL, unless it is on loopback."
            )
        if not audience:
            raise InvalidArgument("OIDC needs an audience, or it would accept any other service's tokens.")
        self._issuer, self._audience = issuer, audience
        self._groups_claim, self._name_claim = groups_claim, name_claim
        self._clock = clock
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = -math.inf
        self._outage = ""
        self._fetching = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    async def identify(self, token: str) -> tuple[str, tuple[str, ...]]:
        """The name and the groups of the token's subject."""
        return (await self.read(token))[:2]

    async def read(self, token: str) -> tuple[str, tuple[str, ...], str]:
        """The subject's name and groups, and the name of whoever acts for the subject (RFC 8693's `act`), if any."""
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise Unauthenticated("The bearer token is not signed with a public-key algorithm.")
            claims = jwt.decode(
                token,
                await self._key(header.get("kid"), header["alg"]),
                algorithms=_ALGORITHMS,
                issuer=self._issuer,
                audience=self._audience,
                leeway=_CLOCK_SKEW,
                options={"require": ["iss", "aud", "exp"]},
            )
        except (jwt.PyJWTError, UnicodeError) as error:
            raise Unauthenticated(f"The bearer token {_REFUSALS.get(type(error), 'is malformed')}.") from None
        return self._name(claims), self._groups(claims), _actor(claims)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _name(self, claims: dict[str, Any]) -> str:
        name = _claim(claims, self._name_claim)
        if not isinstance(name, str) or not name or not name.isprintable():
            raise Unauthenticated(f"The bearer token has no usable `{self._name_claim}` claim.")
        if self._name_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise Unauthenticated("The issuer has not verified the bearer token's email address.")
        return name

    def _groups(self, claims: dict[str, Any]) -> tuple[str, ...]:
        groups = _claim(claims, self._groups_claim) or []
        elsewhere = claims.get("_claim_names")
        if not groups and (
            claims.get("hasgroups") or (isinstance(elsewhere, dict) and self._groups_claim in elsewhere)
        ):
            raise Unauthenticated(
                "The issuer left the caller's groups out of the token, as Entra does above 200. Have it send only "
                "the groups that are assigned to this application, or use app roles and "
                "LEAFSCAR_OIDC_GROUPS_CLAIM=roles."
            )
        groups = [groups] if isinstance(groups, str) else groups
        if not isinstance(groups, list) or not all(isinstance(group, str) for group in groups):
            raise Unauthenticated(f"The bearer token's `{self._groups_claim}` claim is not a list of names.")
        if len(groups) > _MOST_GROUPS or any("\0" in group for group in groups):
            raise Unauthenticated(
                f"A bearer token may name at most {_MOST_GROUPS:,} groups, and none with a NUL in it."
            )
        return tuple(groups)

    async def _key(self, key_id: str | None, algorithm: str) -> jwt.PyJWK:
        known = self._find(key_id) is not None
        age = self._clock() - self._fetched
        # While one caller waits for the issuer, the others go on with a key that is still usable.
        if not known or age > (_KEYS_USABLE_FOR if self._fetching.locked() else _KEYS_FRESH_FOR):
            await self._refresh()
        key = self._find(key_id)
        if self._outage and (key is None or self._clock() - self._fetched > _KEYS_USABLE_FOR):
            raise Unavailable(f"Could not get the keys of the OIDC issuer {self._issuer}: {self._outage}.")
        if key is None or key.get("alg", algorithm) != algorithm:
            raise Unauthenticated("The bearer token is signed with a key that its issuer does not list.")
        return jwt.PyJWK(key, algorithm)

    def _find(self, key_id: str | None) -> dict[str, Any] | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.get("kid") == key_id), None)

    async def _refresh(self) -> None:
        async with self._fetching:
            if self._clock() - self._tried < _REFETCH_AT_MOST_EVERY:
                return
            try:
                self._keys = await self._fetch_keys()
                self._fetched, self._outage = self._clock(), ""
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                self._outage = str(error) or "it did not answer in time"
            self._tried = self._clock()

    async def _fetch_keys(self) -> list[dict[str, Any]]:
        provider = await self._get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
        if provider.get("issuer") != self._issuer:
            raise ValueError(
                f"it calls itself {provider.get('issuer')!r}, and the setting must match exactly"
            )
        if not _is_protected(location := str(provider.get("jwks_uri"))):
            raise ValueError("its `jwks_uri` is not an https URL")
        keys = (await self._get(location)).get("keys")
        if not isinstance(keys, list):
            raise ValueError(f"{location} is not a key set")
        return [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]

    async def _get(self, url: str) -> dict[str, Any]:
        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5))
        async with self._session.get(url, allow_redirects=False, proxy=proxy_for(URL(url))) as response:
            document = await response.json(content_type=None) if response.status == 200 else None
        if not isinstance(document, dict):
            raise ValueError(f"{url} answered {response.status} with no JSON object")
        return document


def _actor(claims: dict[str, Any]) -> str:
    """Only the outermost `act` claim counts. Nested ones name earlier actors."""
    match claims:
        case {"act": {"sub": str(name)}} if name and name.isprintable():
            return name
        case {"act": _}:
            raise Unauthenticated("The bearer token's `act` claim has no usable `sub`.")
    return ""


def _claim(claims: dict[str, Any], name: str) -> Any:
    """The claim of that name, or else the one at that dotted path, such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return _claim(claims[outer], rest) if isinstance(claims.get(outer), dict) else None


def _is_protected(url: str) -> bool:
    try:
        parsed = URL(url)
    except ValueError:
        return False
    return parsed.scheme == "https" or (parsed.scheme == "http" and parsed.host in LOOPBACK_HOSTS)
