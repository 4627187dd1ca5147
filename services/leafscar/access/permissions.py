"""Roles on corpora, and readers on documents."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from leafscar.errors import Erased, PermissionDenied
from leafscar.harness.state import Run, version_of
from leafscar.ledger.database import int_array
from leafscar.ledger.store import Ledger
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_SEARCH, ROLE_UNSPECIFIED, Role

ROOT = "admin"
"""The principal of the admin token, which has every role."""
EVERY_CORPUS = "*"
ALL_ROLES = frozenset(Role.values()) - {ROLE_UNSPECIFIED}


@dataclass(frozen=True)
class Caller:
    actor: str
    groups: Sequence[str] = ()
    principal: str = ""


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
        # Behind a subquery a value cannot sway the planner, which then stops planning each call afresh.
        query = """
            SELECT NOT corpora.deleted AND ((SELECT %(root)s) OR EXISTS (
                       SELECT FROM grants WHERE principal_key = ANY ((SELECT %(keys)s::text[])::text[])
                       AND grants.corpus IN (corpora.id, '*') AND role IN (%(search)s, %(admin)s))),
                   EXISTS (SELECT FROM versions WHERE version = ANY ((SELECT %(versions)s::int[])::int[])
                           AND readers <> '{}' AND NOT readers && (SELECT %(groups)s::text[])),
                   runs.erased IS NOT NULL
            FROM runs JOIN corpora ON corpora.id = runs.corpus WHERE runs.name = %(run)s"""
        parameters = {
            "run": run.name,
            "root": self.is_root(caller),
            "keys": self.keys_of(caller),
            "search": ROLE_SEARCH,
            "admin": ROLE_ADMIN,
            "groups": list(caller.groups),
            "versions": int_array({version_of(chunk_id) for chunk_id in (*run.seen, *also)}),
        }
        [(may_search, lost_a_document, erased)] = await self._ledger.database.rows(query, parameters)
        if not may_search:
            raise PermissionDenied(
                "The caller may no longer search this corpus, or it was deleted.", run=run.name
            )
        if lost_a_document:
            raise PermissionDenied("The run showed a document that the caller may not read.", run=run.name)
        if erased and not run.erased:
            raise Erased("Text that this run showed has been erased.", run=run.name)
