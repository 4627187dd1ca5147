"""The people whom apps act for. A record holds only a random pseudonym, so erasing the name leaves no trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from leafscar.errors import InvalidArgument
from leafscar.ledger import Author, Ledger, Writer
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.record.format import short_id
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import CallerSeen, UserSeen

MOST_CHARACTERS, MOST_GROUPS = 255, 2000

_PSEUDONYM = "SELECT id FROM users WHERE (name, corpus) = (%s, %s)"


def named_in(user: str | None, groups: str | None) -> tuple[str, Sequence[str]] | None:
    """Reads the metadata `leafscar-user` and `leafscar-user-groups`."""
    if user is None:
        if groups is not None:
            raise InvalidArgument("The call names a user's groups, but no user.")
        return None
    if len(listed := groups.split(",") if groups else []) > MOST_GROUPS:
        raise InvalidArgument(f"A user may be in at most {MOST_GROUPS:,} groups.")
    return _decoded(user), [_decoded(group.strip()) for group in listed]


def checked(name: str) -> str:
    if not name.strip() or len(name) > MOST_CHARACTERS or not name.isprintable():
        raise InvalidArgument(
            f"A user's name, and each group's, has 1 to {MOST_CHARACTERS} printable characters."
        )
    return name


def _decoded(text: str) -> str:
    try:
        return checked(unquote(text, errors="strict"))
    except UnicodeDecodeError:
        raise InvalidArgument("A user's name, and each group's, is percent-encoded UTF-8.") from None


@dataclass(frozen=True)
class Users:
    """Gives users their pseudonyms. It caches no names, because another replica may erase one."""

    ledger: Ledger

    async def introduce(self, actor: str, corpus: str, name: str) -> str:
        async with self.ledger.database.transaction(f"user {corpus} {name}") as connection:
            if known := await value(connection, _PSEUDONYM, (name, corpus)):
                return str(known)
            writer = Writer(self.ledger.keys, f"users/{short_id()}", Author(actor))
            writer.add(Event(user_seen=UserSeen(corpus=corpus, content=CallerSeen.Content(name=name))))
            await writer.flush(connection)
            return writer.stream


async def name_actors(connection: Connection, events: Sequence[Event]) -> None:
    """Sets each event's `actor_name`, where its caller has one."""
    query = "SELECT actor, name FROM callers WHERE actor = ANY (%s)"
    names: dict[str, str] = dict(await rows(connection, query, (list({event.actor for event in events}),)))
    for event in events:
        event.actor_name = names.get(event.actor, "")
