"""From an OpenID Connect token to its subject. The API, MCP and the console all name a person through this."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jwt

from leafscar.errors import Unauthenticated
from leafscar.governance.access.claims import ClaimRules, Claims, actor_of
from leafscar.governance.access.signing_keys import SigningKeys

# No HMAC: with it, anyone could sign a token with the issuer's public key as the secret.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_CLOCK_SKEW = 30

_REFUSALS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired. Get a new one",
    jwt.ImmatureSignatureError: "is not valid yet. Check the clocks",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.MissingRequiredClaimError: "lacks an expiry",
}


class Subject(NamedTuple):
    name: str
    groups: tuple[str, ...]
    actor: str = ""
    """Whoever acts for the subject, if anyone does."""


@dataclass(frozen=True)
class Oidc:
    rules: ClaimRules
    keys: SigningKeys
    check_renaming: Callable[[], Awaitable[None]] | None = None
    """Called before a subject gets another name than its `sub`. It raises if that is not safe."""

    def for_sign_in(self, client_id: str) -> "Oidc":
        """Reads the ID tokens of one client, and names people by the same rules."""
        return replace(self, rules=replace(self.rules, audiences=[client_id], accepts_id_tokens=True))

    async def read(self, token: str) -> Subject:
        claims = unverified_claims(token)
        self.rules.check_issuer(claims)  # First, because another issuer's token fails every other check too.
        await self.check_signature_and_time(token)
        self.rules.check_kind(claims)
        self.rules.check_audience(claims)
        return Subject(await self.name(claims), self.rules.groups(claims), actor_of(claims))

    async def check_signature_and_time(self, token: str) -> None:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise Unauthenticated("The token is not signed with a public-key algorithm.")
            jwt.decode(
                token,
                await self.keys.key(header.get("kid"), header["alg"]),
                algorithms=ALGORITHMS,
                leeway=_CLOCK_SKEW,
                options={"require": ["exp"], "verify_aud": False},
            )
        except (jwt.PyJWTError, TypeError) as error:
            raise Unauthenticated(f"The token {_REFUSALS.get(type(error), 'is malformed')}.") from None

    async def name(self, claims: Claims) -> str:
        name = self.rules.name(claims)
        if self.check_renaming and name != claims.get("sub"):
            await self.check_renaming()
        return name


def unverified_claims(token: str) -> Claims:
    try:
        return jwt.decode(token, options={"verify_signature": False})
    except (jwt.PyJWTError, UnicodeError):
        raise Unauthenticated(
            "The token is malformed, or is not a JWT. An issuer gives an opaque token for its own APIs, so request "
            "one for this service's audience."
        ) from None
