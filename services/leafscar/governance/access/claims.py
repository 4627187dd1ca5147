"""What a token's claims must be, and whom they name. All that differs between identity providers is here.

A provider is recognised by the shape of its issuer URL or of its tokens. Its host is no guide, because of custom
domains and national clouds. Errors name the value that was expected, and never repeat any part of a token.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from leafscar.errors import Unauthenticated
from leafscar.governance.access.users import MOST_CHARACTERS, MOST_GROUPS

Claims = Mapping[str, Any]

STABLE_ID = "auto"
"""In place of a claim's name: the claim that names a person alike in all of the provider's tokens."""

_ENTRA = re.compile(r"https?://[^/]+/(?P<tenant>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})/(v2\.0)?")


@dataclass(frozen=True)
class ClaimRules:
    issuer: str
    audiences: Sequence[str]
    name_claim: str = STABLE_ID
    groups_claim: str = "groups"
    accepts_id_tokens: bool = False

    @property
    def is_entra(self) -> bool:
        return bool(_ENTRA.fullmatch(self.issuer))

    def sign_in_scopes(self, configured: str) -> str:
        """Entra puts `oid` in an ID token only for the scope `profile`."""
        needed = ["openid", "profile"] if self.is_entra else ["openid"]
        return " ".join(dict.fromkeys([*needed, *configured.split()]))

    def resource_scopes(self, resource: str, configured: str) -> str:
        """Scopes that get a client an access token for a resource. Entra takes the audience from the scope."""
        return self.sign_in_scopes(f"{resource}/.default" if self.is_entra else configured)

    def check_issuer(self, claims: Claims) -> None:
        if claims.get("iss") == self.issuer:
            return
        ours, theirs = _ENTRA.fullmatch(self.issuer), _ENTRA.fullmatch(str(claims.get("iss")))
        remedy = "Get a token from that issuer, or check LEAFSCAR_OIDC_ISSUER."
        if ours and theirs and ours["tenant"] == theirs["tenant"]:
            remedy = (
                "Entra's v1.0 and v2.0 tokens have different issuers. Set `requestedAccessTokenVersion` to 2 in the "
                "manifest of the API's app registration, and use the issuer that ends in /v2.0."
            )
        raise Unauthenticated(f"The token comes from another issuer than {self.issuer}. {remedy}")

    def check_kind(self, claims: Claims) -> None:
        if self.is_id_token(claims) and not self.accepts_id_tokens:
            raise Unauthenticated(
                "The token is an ID token, and an access token was expected. Send the `access_token` of the "
                "issuer's reply. If the issuer has none that is a JWT, set LEAFSCAR_OIDC_ACCEPT_ID_TOKENS."
            )

    def check_audience(self, claims: Claims) -> None:
        if any(audience in self.audiences for audience in audiences_of(claims)):
            return
        remedy = "Request a token for that audience, or add the token's to LEAFSCAR_OIDC_AUDIENCE."
        if self.is_entra:
            remedy += " In Entra's v2.0 tokens it is the API's client id, and not its api:// URI."
        elif "token_use" in claims:
            remedy += " For Cognito, list the ids of the app clients."
        raise Unauthenticated(
            f"The token is meant for another audience than {' or '.join(self.audiences)}. {remedy}"
        )

    def is_id_token(self, claims: Claims) -> bool:
        if self.is_entra:  # Only an access token names the client that asked for it.
            return claims.keys().isdisjoint({"azp", "appid"})
        if claims.get("token_use") == "id" or claims.get("typ") == "ID" or _okta_kind(claims) == "ID":
            return True  # Cognito's mark, Keycloak's and Okta's.
        # OpenID Connect defines these for ID tokens, but some issuers copy the nonce into access tokens.
        of_a_sign_in = not claims.keys().isdisjoint({"at_hash", "c_hash", "nonce"})
        return of_a_sign_in and claims.keys().isdisjoint({"scope", "scp"})

    def stable_claim(self, claims: Claims) -> str:
        """Entra's `sub` differs from app to app. Okta's is the id in an ID token, but the login in an access token."""
        if self.is_entra:
            return "oid"
        return "uid" if _okta_kind(claims) == "AT" and "uid" in claims else "sub"

    def naming_claim(self, claims: Claims) -> str:
        return self.stable_claim(claims) if self.name_claim == STABLE_ID else self.name_claim

    def name(self, claims: Claims) -> str:
        name = _claim(claims, claim := self.naming_claim(claims))
        if not _is_name(name):
            raise Unauthenticated(
                f"The token has no usable `{claim}` claim, of 1 to {MOST_CHARACTERS} printable characters. "
                "Have the issuer add it, or check LEAFSCAR_OIDC_NAME_CLAIM."
            )
        if claim == "email" and claims.get("email_verified") in (False, "false"):
            raise Unauthenticated("The issuer has not verified the token's email address.")
        return str(name)

    def groups(self, claims: Claims) -> tuple[str, ...]:
        groups = _claim(claims, self.groups_claim) or []
        elsewhere = claims.get("_claim_names")
        if not groups and (
            claims.get("hasgroups") or (isinstance(elsewhere, dict) and self.groups_claim in elsewhere)
        ):
            raise Unauthenticated(
                "The issuer left the caller's groups out of the token, as Entra does above 200. Have it send only "
                "the groups that are assigned to this application, or use app roles and "
                "LEAFSCAR_OIDC_GROUPS_CLAIM=roles."
            )
        groups = [groups] if isinstance(groups, str) else groups
        if not isinstance(groups, list) or not all(isinstance(group, str) for group in groups):
            raise Unauthenticated(f"The token's `{self.groups_claim}` claim is not a list of names.")
        if len(groups) > MOST_GROUPS or any("\0" in group for group in groups):
            raise Unauthenticated(
                f"A token may name at most {MOST_GROUPS:,} groups, and none with a NUL in it."
            )
        return tuple(groups)


def audiences_of(claims: Claims) -> list[Any]:
    """Cognito's access tokens have an `aud` only if the client asked for a resource. Otherwise the client stands in."""
    match claims:
        case {"aud": list(audiences)}:
            return audiences
        case {"aud": audience} | {"token_use": "access", "client_id": audience}:
            return [audience]
    return []


def actor_of(claims: Claims) -> str:
    """Whoever acts for the subject (RFC 8693). Only the outermost `act` counts: nested ones name earlier actors."""
    match claims:
        case {"act": {"sub": name}} if _is_name(name):
            return str(name)
        case {"act": _}:
            raise Unauthenticated("The token's `act` claim has no usable `sub`.")
    return ""


def _okta_kind(claims: Claims) -> str:
    """Okta starts a token's id with its kind: `AT.` or `ID.`."""
    kind, dot, _ = str(claims.get("jti")).partition(".")
    return kind if dot else ""


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MOST_CHARACTERS and name.isprintable()


def _claim(claims: Claims, name: str) -> Any:
    """The claim of that name, or else the one at that dotted path, such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return _claim(claims[outer], rest) if isinstance(claims.get(outer), dict) else None
