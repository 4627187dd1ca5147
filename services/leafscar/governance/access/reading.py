"""The one rule for reading. Whatever returns text asks a `Reader`, which asks the SQL function `may_read`.

1. A passage needs its document's readers, for every role but `oversight` and `admin`.
2. A passage of a deleted document also needs the `audit` role.
3. What a run or an app wrote after it was shown a passage needs the same as that passage.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from sqlalchemy import ColumnElement, Table, func, literal

from leafscar.governance.access.permissions import Caller, Roles
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, int_array, rows
from leafscar.ledger.projections.tables import TEXTS
from leafscar.record import answers
from leafscar.record.withholding import RunRecord
from leafscar.v1.common_pb2 import ROLE_AUDIT, ROLE_OVERSIGHT

MAY_READ = "may_read(versions, %(groups)s::text[], %(with_deleted)s)"
"""Of a row of `versions`, given a reader's `parameters`."""


@dataclass(frozen=True)
class Reader:
    groups: Sequence[str] | None
    """None for one who is among every document's readers."""
    with_deleted: bool

    @classmethod
    def of(cls, caller: Caller, roles: Roles) -> Self:
        return cls(None if ROLE_OVERSIGHT in roles else caller.groups, ROLE_AUDIT in roles)

    @property
    def parameters(self) -> dict[str, object]:
        return {"groups": None if self.groups is None else [*self.groups], "with_deleted": self.with_deleted}

    def may_read(self, versions: Table) -> ColumnElement[bool]:
        """`MAY_READ`, for SQLAlchemy."""
        return func.may_read(
            versions.table_valued(), literal(self.parameters["groups"], TEXTS), self.with_deleted
        )

    async def hidden(self, connection: Connection, versions: Iterable[int]) -> set[int]:
        """Those of the versions that it may not read."""
        query = f"SELECT version FROM versions WHERE version = ANY (%(versions)s::int[]) AND NOT {MAY_READ}"
        found = await rows(connection, query, self.parameters | {"versions": int_array(versions)})
        return {version for (version,) in found}

    async def hidden_documents(self, connection: Connection, document_keys: Collection[str]) -> set[str]:
        """Those of the documents of which it may not read every version."""
        query = f"SELECT document_key FROM versions WHERE document_key = ANY (%(keys)s) AND NOT {MAY_READ}"
        return {key for (key,) in await rows(connection, query, self.parameters | {"keys": [*document_keys]})}

    async def run(self, ledger: Ledger, connection: Connection, name: str) -> RunRecord:
        """A run's record, less what it may not have."""
        history = await ledger.history(connection, name)
        start = next(event for event in history if event.stream == name)
        rollouts = [await ledger.history(connection, rollout) for rollout in start.run_started.rollouts]
        record = RunRecord(history, rollouts, await ledger.events(connection, answers.stream_of(name)))
        record.withhold(await self.hidden(connection, record.versions))
        return record

    async def read_run(self, ledger: Ledger, name: str) -> RunRecord:
        async with ledger.database.connection() as connection:
            return await self.run(ledger, connection, name)


EVERYTHING = Reader(None, with_deleted=True)
