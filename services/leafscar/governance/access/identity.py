"""From credentials to a verified caller."""

import hmac
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from cachetools import TTLCache
from cryptography import x509
from cryptography.x509.oid import NameOID

from leafscar.errors import InvalidArgument, Unauthenticated
from leafscar.governance.access import sessions, users
from leafscar.governance.access.oidc import Oidc
from leafscar.governance.access.permissions import ROOT, Caller, Delegation, Permissions
from leafscar.ledger import Author, Ledger
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import CallerSeen

API_KEY_PREFIX = "lsk"
UNKNOWN_TOKEN = "The token is unknown, has been revoked, or has expired."
KEY_IS_VALID = "id = %(key)s AND coalesce(expires > now(), true)"
"""An SQL condition on a row of `api_keys`."""
_RECENT_SECONDS = 60
_KEY = f"SELECT secret_key, name, groups, generation FROM api_keys JOIN key_names USING (name) WHERE {KEY_IS_VALID}"


class Identity:
    def __init__(self, ledger: Ledger, permissions: Permissions, admin_token: str, oidc: Oidc | None) -> None:
        self._ledger, self._permissions = ledger, permissions
        self._admin_token, self._oidc = admin_token, oidc
        self._introduced: set[str] = set()
        self._recent: TTLCache[str, tuple[Caller, str]] = TTLCache(10_000, _RECENT_SECONDS)
        """By id, the API keys that were valid a moment ago."""

    async def verify(self, authorization: str, certificate: bytes | None, *, presume: bool = False) -> Caller:
        """A bearer token wins over the client certificate, which may be that of a shared gateway.

        With `presume`, an API key that was valid a moment ago is not looked up, and the gate must check `KEY_IS_VALID`.
        """
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() == "bearer" and token.strip():
            return await self._bearer(token.strip(), presume)
        if certificate and not authorization:
            return self._permissions.caller(*_subject(certificate))
        raise Unauthenticated("The request has no credentials. Send `authorization: Bearer TOKEN`.")

    def forget(self, caller: Caller) -> None:
        """Its API key has turned out to be revoked."""
        self._recent.pop(caller.key_id, None)

    async def introduce(self, caller: Caller) -> None:
        """Records the name behind an actor, once, before any event names that actor."""
        if caller.actor in self._introduced:
            return
        async with self._ledger.database.transaction() as connection:
            writer = await self._ledger.writer(connection, caller.actor, Author(caller.actor))
            if not writer.seq:
                writer.add(Event(caller_seen=CallerSeen(content=CallerSeen.Content(name=caller.principal))))
                await writer.flush(connection)
        self._introduced.add(caller.actor)

    @cached_property
    def _admins_credential(self) -> str:
        return self._ledger.keys.hide("admin token", self._admin_token)

    async def _of_key(self, key_id: str) -> tuple[Caller, str] | None:
        """The caller that a valid API key identifies, and the keyed hash of the key's secret."""
        for secret_key, name, groups, generation in await self._ledger.database.rows(_KEY, {"key": key_id}):
            actor = self._permissions.key_of(principal := f"key:{name}", generation)
            key = self._recent[key_id] = Caller(actor, groups, principal, key_id=key_id), secret_key
            return key
        return None

    async def _bearer(self, token: str, presume: bool) -> Caller:
        caller = self._permissions.caller
        if self._admin_token and hmac.compare_digest(token.encode(), self._admin_token.encode()):
            return replace(caller(ROOT), credential=self._admins_credential)
        match token.split("_", 2):
            case [prefix, key_id, secret] if prefix == API_KEY_PREFIX:
                key = (presume and self._recent.get(key_id)) or await self._of_key(key_id)
                if key and hmac.compare_digest(key[1], self._ledger.keys.hide("api key", secret)):
                    return replace(key[0], credential=key_id)
            case [sessions.PREFIX, _, _]:
                person = await sessions.Sessions(self._ledger).holder(token)
                if person.credential in ("", self._admins_credential):
                    return caller(person.principal, person.groups)
                if key := await self._of_key(person.credential):
                    return key[0]
            case _ if self._oidc:
                subject, claimed, actor = await self._oidc.read(token)
                if actor:
                    return acting_for(caller(f"oidc:{actor}"), users.checked(subject), claimed, attested=True)
                return caller(f"oidc:{subject}", claimed)
        raise Unauthenticated(UNKNOWN_TOKEN)


def acting_for(app: Caller, user: str, groups: Sequence[str], *, attested: bool = False) -> Caller:
    if app.delegation:
        raise InvalidArgument(
            "The token's `act` claim already says whom this call is for. Name no other user."
        )
    return replace(app, groups=groups, delegation=Delegation(user, app.groups, attested))


def _subject(pem: bytes) -> tuple[str, Sequence[str]]:
    """TLS has verified the certificate. Its organisations are its groups, as in Kubernetes."""
    subject = x509.load_pem_x509_certificate(pem).subject
    if not (names := subject.get_attributes_for_oid(NameOID.COMMON_NAME)):
        raise Unauthenticated("The client certificate has no common name.")
    groups = subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)
    return f"cert:{names[0].value!s}", [str(group.value) for group in groups]
