"""Roles on corpora, and readers on documents.

Who may read a document is decided in one place, the SQL function `readable`, and every query asks it.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from leafscar.harness.state import Run, version_of
from leafscar.ledger.database import Connection, Statement, int_array, rows
from leafscar.ledger.store import Ledger
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_SEARCH, ROLE_UNSPECIFIED, Role

ROOT = "admin"
"""The principal of the admin token, which has every role."""
EVERY_CORPUS = "*"
ALL_ROLES = frozenset(Role.values()) - {ROLE_UNSPECIFIED}
_MAY_SEARCH = int_array([ROLE_SEARCH, ROLE_ADMIN])


@dataclass(frozen=True)
class Caller:
    actor: str
    groups: Sequence[str] = ()
    principal: str = ""


async def unreadable(connection: Connection, groups: Sequence[str], versions: Iterable[int]) -> set[int]:
    """Those of the document versions that these groups may not read."""
    query = """SELECT version FROM versions
               WHERE version = ANY (%s::int[]) AND NOT readable(readers, own_readers, %s::text[])"""
    return {version for (version,) in await rows(connection, query, (int_array(versions), list(groups)))}


class Permissions:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._root = self.key_of(ROOT)

    def key_of(self, principal: str) -> str:
        return f"callers/{self._ledger.keys.hide('principal', principal)}"

    def caller(self, principal: str, groups: Sequence[str] = ()) -> Caller:
        return Caller(self.key_of(principal), groups, principal)

    def is_root(self, caller: Caller) -> bool:
        return caller.actor == self._root

    def keys_of(self, caller: Caller) -> list[str]:
        return [caller.actor, *(self.key_of(f"group:{group}") for group in caller.groups)]

    async def roles(self, caller: Caller, corpus: str) -> frozenset[Role.ValueType]:
        if self.is_root(caller):
            return ALL_ROLES
        query = "SELECT role FROM grants WHERE principal_key = ANY (%s) AND corpus IN (%s, '*')"
        held = frozenset(
            role for (role,) in await self._ledger.database.rows(query, (self.keys_of(caller), corpus))
        )
        return ALL_ROLES if ROLE_ADMIN in held else held

    async def check_run(self, caller: Caller, run: Run, also: Collection[str] = ()) -> None:
        """Checks afresh that a caller may have a run's text: that they may still search its corpus and
        read all that it showed, and that `run` was not read before an erasure that has since reached it."""
        await self._ledger.database.execute(*self.run_check(caller, run, also))

    def run_check(self, caller: Caller, run: Run, also: Collection[str] = ()) -> Statement:
        """The same check, to go with a commit."""
        principals = None if self.is_root(caller) else self.keys_of(caller)
        shown = int_array(set(map(version_of, (*run.seen, *also))))
        row = run.name, principals, _MAY_SEARCH, list(caller.groups), shown, run.erased
        return "SELECT check_access(%s, %s::text[], %s::int[], %s::text[], %s::int[], %s)", row
