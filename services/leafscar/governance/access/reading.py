"""The one rule for reading. All code that returns text asks a `Reader`, which calls the SQL function `may_read`.

1. To read a passage, a caller must be among its document's readers and not be denied, or else have the `oversight`
   or `admin` role.
2. If the document was deleted, the caller also needs the `audit` role.
3. Whatever a run or an app wrote after it was shown a passage needs the same access as that passage.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from sqlalchemy import ColumnElement, Table, func, literal

from leafscar.governance.access.permissions import Caller, Roles
from leafscar.ledger import Ledger
from leafscar.ledger.erasing import check_erased
from leafscar.ledger.postgres import Connection, int_array, rows
from leafscar.ledger.projections.tables import TEXTS
from leafscar.record import answers
from leafscar.record.withholding import RunRecord
from leafscar.v1.common_pb2 import ROLE_AUDIT, ROLE_OVERSIGHT

MAY_READ = "may_read(versions, %(groups)s::text[], %(with_deleted)s)"
"""An SQL condition on a row of `versions`. It takes a reader's `parameters`."""


@dataclass(frozen=True)
class Reader:
    clearance: Sequence[str] | None
    """None means that the reader may read a document whatever its readers and walls."""
    with_deleted: bool

    @classmethod
    def of(cls, caller: Caller, roles: Roles) -> Self:
        return cls(None if ROLE_OVERSIGHT in roles else caller.clearance, ROLE_AUDIT in roles)

    @property
    def parameters(self) -> dict[str, object]:
        groups = None if self.clearance is None else [*self.clearance]
        return {"groups": groups, "with_deleted": self.with_deleted}

    def may_read(self, versions: Table) -> ColumnElement[bool]:
        """`MAY_READ`, for SQLAlchemy."""
        return func.may_read(
            versions.table_valued(), literal(self.parameters["groups"], TEXTS), self.with_deleted
        )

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
        record = RunRecord(history, rollouts, await ledger.events(connection, answers.stream_of(name)))
        await check_erased(connection, name, record.events)
        record.withhold(await self.hidden(connection, record.versions))
        return record

    async def read_run(self, ledger: Ledger, name: str) -> RunRecord:
        async with ledger.database.connection() as connection:
            return await self.run(ledger, connection, name)


EVERYTHING = Reader(None, with_deleted=True)
