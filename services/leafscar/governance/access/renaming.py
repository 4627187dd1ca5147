"""Stops an upgrade from renaming people unnoticed.

Before 0.3.0, a person's name was their token's `sub`. Under Entra and Okta it is now another claim. A hold on an
earlier name would miss the person's new runs, so a ledger with such names takes no new ones until the operator decides.
"""

from datetime import UTC, datetime

from leafscar.errors import FailedPrecondition
from leafscar.ledger import Ledger, releases

_NAMED_BY_SUB = ("0.1.", "0.2.")
_RAN_BEFORE = """SELECT EXISTS (SELECT FROM callers JOIN runs USING (actor)
                                WHERE starts_with(callers.name, 'oidc:') AND runs.created < %s)"""


class Renaming:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._has_earlier_names: bool | None = None

    async def check(self) -> None:
        if self._has_earlier_names is None:
            [(self._has_earlier_names,)] = await self._ledger.database.rows(
                _RAN_BEFORE, (await self._upgraded_at(),)
            )
        if self._has_earlier_names:
            raise FailedPrecondition(
                "An earlier release recorded people by their `sub`, and this one would name them by another claim. "
                "Set LEAFSCAR_OIDC_NAME_CLAIM to `sub` to keep those names, or to `auto` once holds and grants "
                "also have the new ones."
            )

    async def _upgraded_at(self) -> datetime:
        async with self._ledger.database.connection() as connection:
            events = await self._ledger.events(connection, releases.STREAM)
        since = (each for each in events if not each.release_started.code_version.startswith(_NAMED_BY_SUB))
        return next((each.time.ToDatetime(UTC) for each in since), datetime.now(UTC))
