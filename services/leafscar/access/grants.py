"""Commands on the `access` stream: grants and API keys."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.access.identity import API_KEY_PREFIX
from leafscar.access.permissions import ALL_ROLES, Permissions
from leafscar.errors import InvalidArgument, NotFound
from leafscar.ledger.database import Connection, value
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.record.format import short_id
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.access_pb2 import ApiKey, Grant
from leafscar.v1.common_pb2 import ROLE_DELEGATE
from leafscar.v1.events_pb2 import Event

STREAM = "access"
_NAME = r"[^\x00-\x1f]{1,255}"


@dataclass(frozen=True)
class Grants:
    ledger: Ledger
    permissions: Permissions

    async def change(self, author: Author, corpus: str, grant: Grant, *, granted: bool) -> None:
        if not re.fullmatch(f"(oidc|cert|key|group):{_NAME}", grant.principal):
            raise InvalidArgument("A principal is oidc:SUBJECT, cert:COMMON NAME, key:NAME or group:NAME.")
        if grant.role not in ALL_ROLES:
            raise InvalidArgument(
                "The role must be search, ingest, review, audit, records, delegate or admin."
            )
        if grant.groups and (grant.role != ROLE_DELEGATE or not granted):
            raise InvalidArgument("Only a grant of the delegate role lists groups.")
        if not all(re.fullmatch(_NAME, group) for group in grant.groups):
            raise InvalidArgument("A group's name must have 1 to 255 printable characters.")
        key = self.permissions.key_of(grant.principal)

        async def decide(connection: Connection) -> Event:
            query = "SELECT true FROM grants WHERE (principal_key, corpus, role) = (%s, %s, %s)"
            if not granted and not await value(connection, query, (key, corpus, grant.role)):
                raise NotFound(
                    f"{grant.principal} has no such grant here. It may have one on `*`, or by a group."
                )
            fact = facts.GrantChanged(corpus=corpus, principal_key=key, role=grant.role, granted=granted)
            fact.content.principal = grant.principal
            fact.content.groups.extend(grant.groups)
            return Event(grant_changed=fact)

        await self.ledger.record(STREAM, author, decide)

    async def on(self, corpus: str, after: str, limit: int) -> list[Grant]:
        query = """SELECT principal, role, groups FROM grants WHERE corpus = %s AND role || principal > %s
                   ORDER BY role || principal LIMIT %s"""
        found = await self.ledger.database.rows(query, (corpus, after, limit))
        return [Grant(principal=principal, role=role, groups=groups) for principal, role, groups in found]

    async def create_key(self, author: Author, name: str, groups: Sequence[str]) -> tuple[str, str]:
        """The key's id and its token. A repeated request gets no token, for none is stored."""
        if not all(re.fullmatch(_NAME, text) for text in (name, *groups)):
            raise InvalidArgument("A key's name and groups must have 1 to 255 printable characters.")
        key_id, secret = short_id(), secrets.token_urlsafe(32)
        fact = facts.ApiKeyCreated(id=key_id, secret_key=self.ledger.keys.hide("api key", secret))
        fact.content.name = name
        fact.content.groups.extend(groups)
        recorded = (await self.ledger.record(STREAM, author, Event(api_key_created=fact))).api_key_created
        return recorded.id, f"{API_KEY_PREFIX}_{key_id}_{secret}" if recorded.id == key_id else ""

    async def revoke_key(self, author: Author, key_id: str) -> None:
        async def decide(connection: Connection) -> Event:
            if not await value(connection, "SELECT true FROM api_keys WHERE id = %s", (key_id,)):
                raise NotFound("No API key that still works has this id.")
            return Event(api_key_revoked=facts.ApiKeyRevoked(id=key_id))

        await self.ledger.record(STREAM, author, decide)

    async def keys(self, after: str, limit: int) -> list[ApiKey]:
        query = "SELECT id, name, groups, created FROM api_keys WHERE id > %s ORDER BY id LIMIT %s"
        return [
            ApiKey(id=key_id, name=name, groups=groups, create_time=created)
            for key_id, name, groups, created in await self.ledger.database.rows(query, (after, limit))
        ]
