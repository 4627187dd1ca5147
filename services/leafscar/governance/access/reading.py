"""The one rule for reading. All code that returns text asks a `Reader`, which calls the SQL function `may_read`.

1. To read a passage, a caller must be among its document's readers and not be denied, or else have the `oversight`
   or `admin` role.
2. If the document was deleted, the caller also needs the `audit` role.
3. Whatever a run or an app wrote after it was shown a passage needs the same access as that passage.
4. Any text of a run, even its query, needs the caller's role on every corpus that governs the run.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sqlalchemy import Boolean, ColumnElement, Table, any_, func, literal, select, true

from leafscar.governance.access.permissions import Caller, Roles, granting
from leafscar.harness.state import governing
from leafscar.ledger import Ledger
from leafscar.ledger.erasing import check_erased
from leafscar.ledger.postgres import Connection, Database, compiled, int_array, rows
from leafscar.ledger.projections.tables import INTEGERS, TEXTS, runs
from leafscar.record import answers
from leafscar.record.feedback import streams_about
from leafscar.record.withholding import RunRecord
from leafscar.v1.common_pb2 import ROLE_AUDIT, ROLE_OVERSIGHT

MAY_READ = "may_read(versions, %(groups)s::text[], %(with_deleted)s)"
"""An SQL condition on a row of `versions`. It takes a reader's `parameters`."""


_HAS_ROLES = """SELECT has_role(%(keys)s, %(admitting)s::int[], %(corpora)s),
                       has_role(%(keys)s, %(oversight)s::int[], %(corpora)s),
                       has_role(%(keys)s, %(audit)s::int[], %(corpora)s)"""


class Grantee(NamedTuple):
    """A caller whose roles were checked on one corpus, and who may meet runs that other corpora govern too."""

    keys: list[str]
    """In the table `grants`."""
    admitting: list[int]
    """The roles that allow the request."""
    clearance: Sequence[str]


@dataclass(frozen=True)
class Reader:
    clearance: Sequence[str] | None
    """None means that the reader may read a document whatever its readers and walls."""
    with_deleted: bool
    grantee: Grantee | None = None
    """None if the reader's roles hold on every corpus."""

    @classmethod
    def of(cls, caller: Caller, roles: Roles, grantee: Grantee | None = None) -> Self:
        return cls(None if ROLE_OVERSIGHT in roles else caller.clearance, ROLE_AUDIT in roles, grantee)

    @property
    def parameters(self) -> dict[str, object]:
        groups = None if self.clearance is None else [*self.clearance]
        return {"groups": groups, "with_deleted": self.with_deleted}

    def may_read(self, versions: Table) -> ColumnElement[bool]:
        """`MAY_READ`, for SQLAlchemy."""
        return func.may_read(
            versions.table_valued(), literal(self.parameters["groups"], TEXTS), self.with_deleted
        )

    def may_open_run(self) -> ColumnElement[bool]:
        """The fourth rule, as a condition on `runs`."""
        if not self.grantee:
            return true()
        keys, roles = literal(self.grantee.keys, TEXTS), literal(self.grantee.admitting, INTEGERS)
        corpora = func.array_append(runs.c.other_corpora, runs.c.corpus)
        return runs.c.other_corpora.is_(None) | func.has_role(keys, roles, corpora, type_=Boolean)

    async def closed_runs(self, connection: Connection, names: Sequence[str]) -> set[str]:
        """The given runs of which this reader may read no text."""
        query = select(runs.c.name).where(runs.c.name == any_(literal([*names], TEXTS)), ~self.may_open_run())
        return {name for (name,) in await rows(connection, *compiled(query))} if self.grantee else set()

    async def count_closed(self, database: Database, *conditions: ColumnElement[bool]) -> int:
        """How many of these runs a search by text leaves out. To say which of them match would disclose their text."""
        if not self.grantee:
            return 0
        query = select(func.count()).where(
            runs.c.other_corpora.is_not(None), ~self.may_open_run(), *conditions
        )
        [(count,)] = await database.rows(*compiled(query))
        return int(count)

    async def hidden(self, connection: Connection, versions: Iterable[int]) -> set[int]:
        """The given versions that this reader may not read."""
        query = f"SELECT version FROM versions WHERE version = ANY (%(versions)s::int[]) AND NOT {MAY_READ}"
        found = await rows(connection, query, self.parameters | {"versions": int_array(versions)})
        return {version for (version,) in found}

    async def hidden_documents(self, connection: Connection, document_keys: Collection[str]) -> set[str]:
        """The given documents that have a version that this reader may not read."""
        query = f"SELECT document_key FROM versions WHERE document_key = ANY (%(keys)s) AND NOT {MAY_READ}"
        return {key for (key,) in await rows(connection, query, self.parameters | {"keys": [*document_keys]})}

    async def run(self, ledger: Ledger, connection: Connection, name: str) -> RunRecord:
        """A run's record, with the text that this reader may not read withheld."""
        history = await ledger.history(connection, name)
        start = next(event for event in history if event.stream == name)
        rollouts = [await ledger.history(connection, rollout) for rollout in start.run_started.rollouts]
        answered, received = [await ledger.events(connection, stream) for stream in streams_about(name)]
        cited = [await ledger.history(connection, earlier) for earlier in answers.runs_cited_by(answered)]
        record = RunRecord(history, rollouts, answered, received, cited)
        await check_erased(connection, name, record.events)
        if reader := await self._on_all(connection, governing(start.run_started)):
            record.withhold(await reader.hidden(connection, record.versions))
        else:
            record.withhold_all()
        return record

    async def read_run(self, ledger: Ledger, name: str) -> RunRecord:
        async with ledger.database.connection() as connection:
            return await self.run(ledger, connection, name)

    @property
    def reads_everything(self) -> bool:
        return self.clearance is None and self.grantee is None

    async def _on_all(self, connection: Connection, corpora: list[str]) -> "Reader | None":
        """This reader, with only the roles that it has on all these corpora. None if those allow nothing."""
        if not self.grantee or len(corpora) == 1:
            return self
        roles = {
            "oversight": granting(frozenset([ROLE_OVERSIGHT])),
            "audit": granting(frozenset([ROLE_AUDIT])),
        }
        asked = {"keys": self.grantee.keys, "admitting": self.grantee.admitting, "corpora": corpora, **roles}
        [(is_admitted, oversees, audits)] = await rows(connection, _HAS_ROLES, asked)
        clearance = self.clearance if oversees else self.grantee.clearance
        return Reader(clearance, self.with_deleted and audits) if is_admitted else None


EVERYTHING = Reader(None, with_deleted=True)
