"""Commands on the `access` stream: grants and API keys."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from leafscar.errors import InvalidArgument, NotFound
from leafscar.governance.access.identity import API_KEY_PREFIX
from leafscar.governance.access.permissions import ALL_ROLES, Permissions
from leafscar.ledger import Author, Ledger, requested
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.record.format import short_id
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.access_pb2 import ApiKey, Grant
from leafscar.v1.common_pb2 import ROLE_DELEGATE
from leafscar.v1.events_pb2 import Event

STREAM = "access"
_GENERATION = """SELECT generation + (NOT EXISTS (SELECT FROM api_keys WHERE name = key_names.name))::int
                 FROM key_names WHERE name = %s"""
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
                "The role must be search, ingest, review, audit, oversight, records, delegate or admin."
            )
        if (grant.groups or grant.any_group) and (grant.role != ROLE_DELEGATE or not granted):
            raise InvalidArgument("Only a grant of the delegate role lists groups.")
        if grant.groups and grant.any_group:
            raise InvalidArgument("List the groups that a delegate may vouch for, or allow any. Not both.")
        if not all(re.fullmatch(_NAME, group) for group in grant.groups):
            raise InvalidArgument("A group's name must have 1 to 255 printable characters.")

        async def decide(connection: Connection) -> Event:
            key = self.permissions.key_of(grant.principal, await _generation(connection, grant.principal))
            query = "SELECT true FROM grants WHERE (principal_key, corpus, role) = (%s, %s, %s)"
            if not granted and not await value(connection, query, (key, corpus, grant.role)):
                raise NotFound(
                    f"{grant.principal} has no such grant here. It may have one on `*`, or by a group."
                )
            fact = facts.GrantChanged(corpus=corpus, principal_key=key, role=grant.role, granted=granted)
            fact.only_listed = granted and grant.role == ROLE_DELEGATE and not grant.any_group
            fact.content.principal = grant.principal
            fact.content.groups.extend(grant.groups)
            return Event(grant_changed=fact)

        await self.ledger.append(STREAM, author, decide)

    async def on(self, corpus: str, after: str, limit: int) -> list[Grant]:
        query = """SELECT principal, role, groups, any_group FROM grants
                   WHERE corpus = %s AND role || principal > %s ORDER BY role || principal LIMIT %s"""
        found = await self.ledger.database.rows(query, (corpus, after, limit))
        return [
            Grant(principal=principal, role=role, groups=groups, any_group=any_group)
            for principal, role, groups, any_group in found
        ]

    async def create_key(
        self, author: Author, name: str, groups: Sequence[str], days: int
    ) -> tuple[str, str]:
        """Returns the key's id and token. A repeated request gets no token, because tokens are not stored."""
        if not all(re.fullmatch(_NAME, text) for text in (name, *groups)):
            raise InvalidArgument("A key's name and groups must have 1 to 255 printable characters.")
        key_id, secret = short_id(), secrets.token_urlsafe(32)
        fact = facts.ApiKeyCreated(id=key_id, secret_key=self.ledger.keys.hide("api key", secret))
        fact.content.name = name
        fact.content.groups.extend(groups)
        if days:
            fact.expire_time.FromDatetime(datetime.now(UTC) + timedelta(days))
        async with self.ledger.database.transaction(STREAM) as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return earlier.api_key_created.id, ""
            fact.generation = await _generation(connection, f"key:{name}")
            await self._append(connection, author, Event(api_key_created=fact), name)
        return key_id, f"{API_KEY_PREFIX}_{key_id}_{secret}"

    async def revoke_key(self, author: Author, key_id: str) -> None:
        async with self.ledger.database.transaction(STREAM) as connection:
            if await self.ledger.repeated(connection, author):
                return
            if not (name := await value(connection, "SELECT name FROM api_keys WHERE id = %s", (key_id,))):
                raise NotFound("No API key that still works has this id.")
            fact = facts.ApiKeyRevoked(id=key_id)
            if await value(connection, "SELECT count(*) FROM api_keys WHERE name = %s", (name,)) == 1:
                fact.content.name = name
            await self._append(connection, author, Event(api_key_revoked=fact), name)

    async def keys(self, after: str, limit: int) -> list[ApiKey]:
        query = "SELECT id, name, groups, created, expires FROM api_keys WHERE id > %s ORDER BY id LIMIT %s"
        return [
            ApiKey(id=key_id, name=name, groups=groups, create_time=created, expire_time=expires)
            for key_id, name, groups, created, expires in await self.ledger.database.rows(
                query, (after, limit)
            )
        ]

    async def _append(self, connection: Connection, author: Author, event: Event, key_name: str) -> None:
        """Appends an event about an API key, then revokes the grants of that name's earlier generations."""
        writer, principal = await self.ledger.writer(connection, STREAM, author), f"key:{key_name}"
        writer.add(requested(event, author))
        await writer.flush(connection)
        present = self.permissions.key_of(principal, await _generation(connection, principal))
        query = "SELECT principal_key, corpus, role FROM grants WHERE principal = %s AND principal_key <> %s"
        for key, corpus, role in await rows(connection, query, (principal, present)):
            revoked = facts.GrantChanged(corpus=corpus, principal_key=key, role=role)
            revoked.content.principal = principal
            writer.add(Event(grant_changed=revoked))
        await writer.flush(connection)


async def _generation(connection: Connection, principal: str) -> int:
    """For `key:NAME`, the generation of its keys or, if none is left, of the next key. 0 for other principals."""
    kind, _, name = principal.partition(":")
    return int(await value(connection, _GENERATION, (name,)) or 0) if kind == "key" else 0
