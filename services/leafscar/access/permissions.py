"""Roles on corpora, and readers on documents.

Who may read a document is decided in one place, the SQL function `readable`, and every query asks it.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

from leafscar.errors import PermissionDenied
from leafscar.harness.state import Run, version_of
from leafscar.ledger.database import Connection, int_array, rows
from leafscar.ledger.store import Ledger
from leafscar.projections import Change
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_DELEGATE, ROLE_INGEST, ROLE_SEARCH, ROLE_UNSPECIFIED, Role

ROOT = "admin"
"""The principal of the admin token, which has every role."""
EVERY_CORPUS = "*"
ALL_ROLES = frozenset(Role.values()) - {ROLE_UNSPECIFIED}
USERS_ROLES = frozenset((ROLE_SEARCH, ROLE_INGEST))
"""What an app can do for a user. Every other role would show them other people's runs."""
_MAY_SEARCH, _MAY_DELEGATE = (int_array([role, ROLE_ADMIN]) for role in (ROLE_SEARCH, ROLE_DELEGATE))
_PRINCIPALS_REMEMBERED = 10_000
_CHECK = "check_access(%s, %s::text[], %s::int[], %s::text[], %s::int[], %s)"

Roles = frozenset[Role.ValueType]
Grant = tuple[Role.ValueType, Sequence[str]]
"""A role, and the groups that it lets a delegate vouch for."""


class Delegation(NamedTuple):
    user: str
    own_groups: Sequence[str]
    """The app's, which alone give roles."""
    attested: bool = False
    """The user's groups come from their issuer, and not on the app's word."""


@dataclass(frozen=True)
class Caller:
    actor: str
    groups: Sequence[str] = ()
    """They decide which documents exist. With a delegation they are the user's."""
    principal: str = ""
    delegation: Delegation | None = None
    credential: str = ""
    """Stands for the API key or the admin token that this call came with, if it did."""

    @classmethod
    def of(cls, run: Run) -> "Caller":
        """As they were verified at its start."""
        content, user = run.started.content, run.start.user
        return cls(
            run.start.actor,
            content.groups,
            delegation=Delegation(user, content.caller_groups) if user else None,
        )

    @property
    def own_groups(self) -> Sequence[str]:
        return self.delegation.own_groups if self.delegation else self.groups


async def unreadable(connection: Connection, groups: Sequence[str], versions: Iterable[int]) -> set[int]:
    """Those of the document versions that these groups may not read."""
    query = """SELECT version FROM versions
               WHERE version = ANY (%s::int[]) AND NOT readable(readers, own_readers, %s::text[])"""
    return {version for (version,) in await rows(connection, query, (int_array(versions), list(groups)))}


class Permissions:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._key_of = lru_cache(_PRINCIPALS_REMEMBERED)(partial(ledger.keys.hide, "principal"))
        self._root = self.key_of(ROOT)

    def key_of(self, principal: str) -> str:
        return f"callers/{self._key_of(principal)}"

    def caller(self, principal: str, groups: Sequence[str] = ()) -> Caller:
        return Caller(self.key_of(principal), groups, principal)

    def is_root(self, caller: Caller) -> bool:
        return caller.actor == self._root

    def keys_of(self, caller: Caller) -> list[str]:
        return [caller.actor, *(self.key_of(f"group:{group}") for group in caller.own_groups)]

    async def roles(self, caller: Caller, corpus: str) -> Roles:
        """Its own, whomever it acts for."""
        return ALL_ROLES if self.is_root(caller) else _roles(await self._grants(caller, corpus))

    async def standing(self, caller: Caller, corpus: str) -> tuple[Caller, Roles]:
        """The caller as far as this corpus believes it, and what it may do there."""
        return self.standing_by(caller, await self._grants(caller, corpus))

    def standing_by(self, caller: Caller, grants: Sequence[Grant]) -> tuple[Caller, Roles]:
        """`standing`, from grants that have been read already."""
        if self.is_root(caller):
            grants = [(ROLE_ADMIN, ())]
        if (delegation := caller.delegation) is None:
            return caller, _roles(grants)
        if not (lists := [groups for role, groups in grants if role in (ROLE_DELEGATE, ROLE_ADMIN)]):
            raise PermissionDenied(
                f"{caller.principal} needs the delegate role here, to act for a user. An admin can grant it."
            )
        if all(lists) and (others := set(caller.groups).difference(*lists)):
            if not delegation.attested:
                raise PermissionDenied(
                    f"{caller.principal} may not vouch for the group {min(others)!r} here."
                )
            caller = replace(caller, groups=[group for group in caller.groups if group not in others])
        return caller, _roles(grants) & USERS_ROLES

    async def everywhere(self, caller: Caller) -> dict[str, Roles]:
        """Its own roles on `*` and on each live corpus, by name, where it has any."""
        query = """SELECT name, ARRAY(SELECT role FROM grants WHERE principal_key = ANY (%s) AND corpus IN (id, '*'))
                   FROM (SELECT id, name FROM corpora WHERE NOT deleted UNION SELECT '*', '*') s ORDER BY name"""
        found = await self._ledger.database.rows(query, (self.keys_of(caller),))
        held = {
            name: ALL_ROLES if self.is_root(caller) else _roles((role, ()) for role in roles)
            for name, roles in found
        }
        return {name: roles for name, roles in held.items() if roles}

    async def _grants(self, caller: Caller, corpus: str) -> Sequence[Grant]:
        query = "SELECT role, groups FROM grants WHERE principal_key = ANY (%s) AND corpus IN (%s, '*')"
        return await self._ledger.database.rows(query, (self.keys_of(caller), corpus))

    async def check_run(self, caller: Caller, run: Run, also: Collection[str] = ()) -> None:
        """Checks afresh that a caller may have a run's text: that they may still search its corpus and
        read all that it showed, and that `run` was not read before an erasure that has since reached it."""
        await self._ledger.database.execute(*self.run_check(caller, run, also))

    def run_check(self, caller: Caller, run: Run, also: Collection[str] = ()) -> Change:
        """The same check, to go with a commit."""
        principals = None if self.is_root(caller) else self.keys_of(caller)
        shown = int_array(set(map(version_of, (*run.seen, *also))))
        row = run.name, principals, _MAY_SEARCH, list(caller.groups), shown, run.erased
        if caller.delegation:
            return f"SELECT {_CHECK}, {_CHECK}", (*row, run.name, principals, _MAY_DELEGATE, "{}", "{}", True)
        return f"SELECT {_CHECK}", row


def _roles(grants: Iterable[tuple[Role.ValueType, object]]) -> Roles:
    held = frozenset(role for role, _ in grants)
    return ALL_ROLES if ROLE_ADMIN in held else held
