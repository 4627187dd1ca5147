"""Sign-ins to the console. A session's token is one more credential, so the gate treats it like any other."""

import hmac
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from leafscar.errors import Unauthenticated
from leafscar.ledger import Ledger
from leafscar.record.format import short_id

PREFIX = "lss"
LIFETIME, LINK_LIFETIME = timedelta(hours=8), timedelta(minutes=30)

_COLUMNS = "proof, expires, principal, groups, credential"
_OPEN = """WITH expired AS (DELETE FROM sessions WHERE expires < now())
           INSERT INTO sessions VALUES (%s, %s, %s, %s, %s, %s, %s)"""
_READ = f"SELECT {_COLUMNS} FROM sessions WHERE id = %s AND NOT is_link AND expires > now()"
_SPEND = f"DELETE FROM sessions WHERE id = %s AND is_link AND expires > now() RETURNING {_COLUMNS}"


class Person(NamedTuple):
    principal: str
    groups: Sequence[str]
    credential: str = ""
    """The session is valid only while this credential is."""


@dataclass(frozen=True)
class Sessions:
    ledger: Ledger

    async def open(self, person: Person, *, as_link: bool = False) -> str:
        """Opens a session and returns its token. A link's token can only be passed to `spend`."""
        id_, secret = short_id(), secrets.token_urlsafe(32)
        expires = datetime.now(UTC) + (LINK_LIFETIME if as_link else LIFETIME)
        proof = self._proof(secret, expires, person, is_link=as_link)
        row = id_, proof, as_link, person.principal, list(person.groups), person.credential, expires
        await self.ledger.database.execute(_OPEN, row)
        return f"{PREFIX}_{id_}_{secret}"

    async def holder(self, token: str) -> Person:
        if person := await self._checked(token, is_link=False):
            return person
        raise Unauthenticated("Your sign-in has ended. Sign in again.")

    async def spend(self, link: str) -> str:
        """Turns a link's token into a session's, once."""
        if person := await self._checked(link, is_link=True):
            return await self.open(person)
        raise Unauthenticated(
            "That link has been used, or is over 30 minutes old. Run `leafscar console` for another."
        )

    async def close(self, token: str) -> None:
        await self.ledger.database.execute("DELETE FROM sessions WHERE id = %s", (_parts(token)[0],))

    async def _checked(self, token: str, *, is_link: bool) -> Person | None:
        id_, secret = _parts(token)
        for proof, expires, *row in await self.ledger.database.rows(_SPEND if is_link else _READ, (id_,)):
            if hmac.compare_digest(
                proof, self._proof(secret, expires, person := Person(*row), is_link=is_link)
            ):
                return person
        return None

    def _proof(self, secret: str, expires: datetime, person: Person, *, is_link: bool) -> str:
        bound = secret, str(expires.timestamp()), person.principal, person.credential, *person.groups
        return self.ledger.keys.hide("link" if is_link else "session", *bound)


def _parts(token: str) -> tuple[str, str]:
    id_, _, secret = token.removeprefix(f"{PREFIX}_").partition("_")
    return (id_, secret) if token.isascii() and id_.isalnum() else ("", "")
