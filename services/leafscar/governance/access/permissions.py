"""Roles on corpora. The rule for who may read which text is in `reading`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

from leafscar.errors import PermissionDenied
from leafscar.harness.state import Run, version_of
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, as_json, rows
from leafscar.ledger.projections.spelling import walls_of
from leafscar.record.format import SERVICE
from leafscar.v1.access_pb2 import Standing
from leafscar.v1.common_pb2 import (
    ROLE_ADMIN,
    ROLE_AUDIT,
    ROLE_DELEGATE,
    ROLE_INGEST,
    ROLE_OVERSIGHT,
    ROLE_SEARCH,
    ROLE_UNSPECIFIED,
    Role,
)
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import RunStarted

ROOT = "admin"
"""The principal of the admin token, which has every role."""
EVERY_CORPUS = "*"
PERSON = "user:"
"""Among a document's readers or its denied, this prefix marks a person's name."""
ALL_ROLES = frozenset(Role.values()) - {ROLE_UNSPECIFIED}
USERS_ROLES = frozenset((ROLE_SEARCH, ROLE_INGEST))
"""The roles that an app can use for a user. Any other role would show the user other people's runs."""
_PRINCIPALS_REMEMBERED = 10_000

Roles = frozenset[Role.ValueType]
Grant = tuple[Role.ValueType, Sequence[str], bool]
"""A role, the groups that it lets a delegate vouch for, and whether it may vouch for any."""


class Delegation(NamedTuple):
    user: str
    own_groups: Sequence[str]
    """The app's own groups. Only these grant roles."""
    attested: bool = False
    """The user's name and groups come from the user's OIDC issuer, not from the app."""
    vouched_for: bool = False
    """The user's name can open a document to them."""
    unvouched_groups: Sequence[str] = ()


@dataclass(frozen=True)
class Caller:
    actor: str
    groups: Sequence[str] = ()
    """The groups that decide which documents are visible. With a delegation, they are the user's."""
    principal: str = ""
    delegation: Delegation | None = None
    credential: str = ""
    """Identifies the API key or the admin token that this call came with, if any."""
    key_id: str = ""
    """The API key behind the call, directly or through a sign-in. Revoking the key ends calls in progress."""

    @cached_property
    def clearance(self) -> tuple[str, ...]:
        """What `may_read` compares with a document's readers and walls. Any name can be denied, vouched or not."""
        if not (delegation := self.delegation):
            opening = [*self.groups, PERSON + self.principal.removeprefix("oidc:")]
            return *opening, *walls_of(opening)
        person = PERSON + delegation.user
        opening = [*self.groups, person] if delegation.vouched_for else [*self.groups]
        return *opening, *walls_of([*self.groups, person, *delegation.unvouched_groups])

    @property
    def own_groups(self) -> Sequence[str]:
        return self.delegation.own_groups if self.delegation else self.groups


@dataclass(frozen=True)
class Access:
    """The conditions for a caller to read a run's text. The SQL function `check_run` raises unless they hold."""

    run: str
    key: str
    """The API key behind the call, if there is one."""
    principals: Sequence[str] | None
    """The caller's keys in `grants`. None for the admin token, and for a test, which needs no role."""
    groups: Sequence[str]
    shown: Sequence[int]
    knows_erased: bool
    """Whether the caller's copy of the run was read after its erasure."""
    delegate_roles: Sequence[int] | None
    roles: Sequence[int] = (ROLE_SEARCH, ROLE_ADMIN)


class Permissions:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._key_of = lru_cache(_PRINCIPALS_REMEMBERED)(partial(ledger.keys.hide, "principal"))
        self._root = self.key_of(ROOT)

    def key_of(self, principal: str, generation: int = 0) -> str:
        """Each generation of an API key's name is a caller of its own, with its own roles and runs."""
        if generation:
            return f"callers/{self._key_of(principal, str(generation))}"
        return f"callers/{self._key_of(principal)}"

    def caller(self, principal: str, groups: Sequence[str] = ()) -> Caller:
        return Caller(self.key_of(principal), groups, principal)

    def is_root(self, caller: Caller) -> bool:
        return caller.actor == self._root

    def keys_of(self, caller: Caller) -> list[str]:
        return [caller.actor, *(self.key_of(f"group:{group}") for group in caller.own_groups)]

    async def standing(self, caller: Caller, *corpora: str) -> tuple[Caller, Roles]:
        """The caller, with only the groups that all these corpora accept, and the roles that it has on all."""
        return self.standing_by(caller, *[await self._grants(caller, corpus) for corpus in corpora])

    def standing_by(self, caller: Caller, *grants: Sequence[Grant]) -> tuple[Caller, Roles]:
        """Like `standing`, from each corpus's grants, which have been read already."""
        held, is_vouched_for = ALL_ROLES, True
        for on_one in grants:
            caller, roles = self._standing_on_one(caller, on_one)
            held &= roles
            is_vouched_for &= bool(caller.delegation and caller.delegation.vouched_for)
        if caller.delegation and len(grants) > 1:
            caller = replace(caller, delegation=caller.delegation._replace(vouched_for=is_vouched_for))
        return caller, held

    def _standing_on_one(self, caller: Caller, grants: Sequence[Grant]) -> tuple[Caller, Roles]:
        if self.is_root(caller):
            grants = [(ROLE_ADMIN, (), True)]
        if (delegation := caller.delegation) is None:
            return caller, _roles(grants)
        delegations = [grant for grant in grants if grant[0] in (ROLE_DELEGATE, ROLE_ADMIN)]
        if not delegations:
            raise PermissionDenied(
                f"{caller.principal} needs the delegate role here, to act for a user. An admin can grant it."
            )
        for_any = any(any_group or role == ROLE_ADMIN for role, _, any_group in delegations)
        listed = {group for _, groups, _ in delegations for group in groups}
        others = set() if for_any else set(caller.groups) - listed
        if others and not delegation.attested:
            raise PermissionDenied(
                f"{caller.principal} may not vouch for the group {min(others)!r} here. An admin can grant "
                "the delegate role with --group or --any-group."
            )
        is_listed = not listed.isdisjoint((PERSON + "*", PERSON + delegation.user))
        delegation = delegation._replace(
            vouched_for=for_any or is_listed or delegation.attested,
            unvouched_groups=sorted({*others, *delegation.unvouched_groups}),
        )
        groups = [group for group in caller.groups if group not in others]
        return replace(caller, groups=groups, delegation=delegation), _roles(grants) & USERS_ROLES

    async def everywhere(self, caller: Caller) -> list[Standing]:
        """The caller's own roles on `*` and on each corpus where it has any, in the order of their names."""
        query = """SELECT id, name, deleted,
                          ARRAY(SELECT role FROM grants WHERE principal_key = ANY (%s) AND corpus IN (id, '*'))
                   FROM (SELECT id, name, deleted FROM corpora UNION SELECT '*', '*', false) s ORDER BY name, id"""
        standings = []
        for id_, name, deleted, granted in await self._ledger.database.rows(query, (self.keys_of(caller),)):
            if roles := ALL_ROLES if self.is_root(caller) else _roles((role, (), False) for role in granted):
                standings.append(
                    Standing(
                        corpus=id_ if deleted else name,
                        roles=sorted(roles),
                        former_name=name if deleted else "",
                    )
                )
        return standings

    async def _grants(self, caller: Caller, corpus: str) -> Sequence[Grant]:
        query = "SELECT role, groups, any_group FROM grants WHERE principal_key = ANY (%s) AND corpus IN (%s, '*')"
        return await self._ledger.database.rows(query, (self.keys_of(caller), corpus))

    async def check_run(self, caller: Caller, run: Run, also: Collection[str] = ()) -> None:
        """Checks again that a caller may read a run's text: they may still search its corpora and read all that it
        showed, and the run has not been erased since `run` was loaded."""
        await self._ledger.database.execute(
            "SELECT check_run(%s)", (as_json(self.access_to(caller, run, also)),)
        )

    def access_to(self, caller: Caller, run: Run, also: Collection[str] = ()) -> Access:
        """The parameters of `check_run`, to send with a commit or a query."""
        return Access(
            run=run.name,
            key=caller.key_id,
            principals=None if self.is_root(caller) or caller.actor == SERVICE else self.keys_of(caller),
            groups=caller.clearance,
            shown=list(run.quotable.union(map(version_of, also))),
            knows_erased=run.erased,
            delegate_roles=(ROLE_DELEGATE, ROLE_ADMIN) if caller.delegation else None,
        )

    async def check_key(self, caller: Caller) -> None:
        """Checks that the API key with which the call began is still valid."""
        if caller.key_id:
            await self._ledger.database.execute("SELECT check_key(%s)", (caller.key_id,))


def record_searcher(caller: Caller, content: RunStarted.Content) -> None:
    """A user's name is not among what a run records, so that it can be erased in one place."""
    delegation = caller.delegation or Delegation("", ())
    content.groups[:], content.caller_groups[:] = caller.groups, delegation.own_groups
    content.vouched_for, content.unvouched_groups[:] = delegation.vouched_for, delegation.unvouched_groups


async def searcher_of(connection: Connection, start: Event) -> Caller:
    """The run's caller, as verified when the run started. A test has the clearance of the run that it repeats."""
    actor, pseudonym, content = start.actor, start.user, start.run_started.content
    if repeats := start.run_started.trial.repeats:
        query = "SELECT actor, coalesce(user_id, '') FROM runs WHERE name = %s"
        [(actor, pseudonym)] = await rows(connection, query, (repeats,))
    query = "SELECT (SELECT name FROM callers WHERE actor = %s), (SELECT name FROM users WHERE id = %s)"
    [(principal, user)] = await rows(connection, query, (actor, pseudonym))
    delegation = Delegation(
        user or pseudonym, content.caller_groups, False, content.vouched_for, content.unvouched_groups
    )
    return Caller(start.actor, content.groups, principal or "", delegation if pseudonym else None)


@cache
def granting(roles: Roles) -> list[int]:
    """The roles that include any of these."""
    return [role for role in sorted(ALL_ROLES) if not _roles([(role, (), False)]).isdisjoint(roles)]


def _roles(grants: Iterable[Grant]) -> Roles:
    held = frozenset(role for role, *_ in grants)
    if ROLE_ADMIN in held:
        return ALL_ROLES
    return held | {ROLE_AUDIT} if ROLE_OVERSIGHT in held else held
