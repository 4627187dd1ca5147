"""`doctor`'s checks of the OIDC issuer, and its explanation of one token, which is neither stored nor sent on."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import jwt

from leafscar.errors import FailedPrecondition, Unauthenticated
from leafscar.governance.access.claims import STABLE_ID, Claims, actor_of, audiences_of
from leafscar.governance.access.oidc import Oidc
from leafscar.governance.access.signing_keys import SigningKeys
from leafscar.ledger import Keyring, Ledger
from leafscar.ledger.postgres import Database
from leafscar.operations import clients
from leafscar.operations.health.model_checks import CheckFailed
from leafscar.operations.health.state import failed
from leafscar.operations.settings import Settings, reveal

_MOST_SHOWN = 300
_ONE_NAME = f"Set LEAFSCAR_OIDC_NAME_CLAIM={STABLE_ID}, once holds and grants also have the new names."


async def check_issuer(settings: Settings) -> str:
    rules = clients.claim_rules(settings)
    async with aclosing(SigningKeys(rules.issuer)) as signing_keys:
        metadata, keys = await signing_keys.discover()
    try:
        usable = jwt.PyJWKSet([key for key in keys if key.get("kty") != "oct"]).keys
    except jwt.PyJWTError:
        raise CheckFailed(
            "It publishes no public signing key.", "Have it sign tokens with RS256, ES256 or EdDSA."
        ) from None
    if settings.oidc_client_id and (lacks := {"authorization_endpoint", "token_endpoint"} - metadata.keys()):
        raise CheckFailed(
            f"It has no `{min(lacks)}`, so nobody can sign in to the console.",
            "Use an issuer with the authorization code flow, or unset LEAFSCAR_OIDC_CLIENT_ID.",
        )
    return f"{rules.issuer}, for the audience {' or '.join(rules.audiences)}. Signing keys: {len(usable)}."


async def check_names(settings: Settings) -> str:
    """Entra shows in its URL. For Okta, it takes a token to tell."""
    async with opened(settings) as oidc:
        rules = oidc.rules
        if rules.is_entra and oidc.check_renaming:
            await oidc.check_renaming()
    is_another_app = settings.oidc_client_id not in (None, *rules.audiences)
    if rules.is_entra and rules.name_claim == "sub" and is_another_app:
        raise CheckFailed(
            "Entra's `sub` differs by app, so a person has one name in the console and another in the API.",
            _ONE_NAME,
        )
    if rules.name_claim == STABLE_ID and not rules.is_entra:
        return "People are named by `sub` or, in Okta's access tokens, by `uid`."
    return f"People are named by `{rules.naming_claim({})}`."


@asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator[Oidc]:
    if not settings.oidc_issuer:
        raise FailedPrecondition("The service accepts no OIDC token. Set LEAFSCAR_OIDC_ISSUER.")
    database = Database(reveal(settings.database_url), 2, kept_open=0)
    oidc = clients.oidc(settings, Ledger(database, Keyring(settings.key_file, 0)))
    try:
        await database.open()
        yield oidc
    finally:
        await oidc.keys.aclose()
        await database.close()


@dataclass(frozen=True)
class Explanation:
    """Every check that a bearer token gets, each by itself, so that all of the token's faults show at once."""

    oidc: Oidc
    token: str
    claims: Claims

    def probes(self) -> dict[str, Callable[[], Awaitable[str]]]:
        return {
            "issuer": self._issuer,
            "signature": self._signature,
            "kind": self._kind,
            "audience": self._audience,
            "name": self._name,
            "groups": self._groups,
        }

    async def _issuer(self) -> str:
        return self._with_value(self.claims.get("iss"), self.oidc.rules.check_issuer)

    async def _signature(self) -> str:
        await self.oidc.check_signature_and_time(self.token)
        return "The issuer signed it, and it has not expired."

    async def _kind(self) -> str:
        self.oidc.rules.check_kind(self.claims)
        return (
            "An ID token." if self.oidc.rules.is_id_token(self.claims) else "It is not marked as an ID token."
        )

    async def _audience(self) -> str:
        return self._with_value(audiences_of(self.claims), self.oidc.rules.check_audience)

    async def _name(self) -> str:
        rules, name = self.oidc.rules, await self.oidc.name(self.claims)
        claim, stable = rules.naming_claim(self.claims), rules.stable_claim(self.claims)
        found = f"oidc:{name}, from `{claim}`."
        if claim != "sub":
            found += f" Its `sub` is {_shown(self.claims.get('sub'))}."
        elif name != self.claims.get(stable, name):
            found += " The person's other tokens may have another `sub`."
            raise CheckFailed(f"{found} Their `{stable}` is {_shown(self.claims[stable])}.", _ONE_NAME)
        return f"{found} The caller is oidc:{actor}." if (actor := actor_of(self.claims)) else found

    async def _groups(self) -> str:
        claim = self.oidc.rules.groups_claim
        if groups := self.oidc.rules.groups(self.claims):
            return f"{len(groups):,} in `{claim}`: {_shown(groups)}"
        return f"None in `{claim}`. The token's claims are {_shown(sorted(self.claims))}"

    def _with_value(self, value: object, check: Callable[[Claims], None]) -> str:
        """Adds the token's own value, which a refusal never repeats."""
        try:
            check(self.claims)
        except Unauthenticated as error:
            refusal = failed("", error)
            raise CheckFailed(f"{refusal.detail} It has {_shown(value)}.", refusal.remedy) from None
        return _shown(value)


def _shown(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= _MOST_SHOWN else text[:_MOST_SHOWN] + "…"
