"""Reapplies the holds, retention periods, revocations and corpora since a backup, and lists the other changes.

Only the last change to each thing counts. Nothing here grants access that the backup lacks, because a later revocation
might never have been published.
"""

from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass
from datetime import UTC

from leafscar.corpus import catalog
from leafscar.governance.access import grants
from leafscar.governance.access.users import name_actors
from leafscar.harness.names import word
from leafscar.ledger import Author, Ledger, stored
from leafscar.ledger.checkpoints import Published, in_store_thread, rules
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.ledger.projections.current import vouches_for_any
from leafscar.record.format import fact_of
from leafscar.v1.common_pb2 import Role
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import LostChange
from leafscar.v1.service_facts_pb2 import ApiKeyRevoked

_Outcome = tuple[str, bool] | None
"""What was lost, and whether it was reapplied. None if the backup already has the change's effect."""

_AGAIN = "(Made again after a restore; first on {:%Y-%m-%d %H:%M:%SZ}, by {}.)"
_WAS_PLACED = "SELECT true FROM hold_history WHERE id = %s LIMIT 1"


@dataclass(frozen=True)
class LostRules:
    ledger: Ledger
    author: Author
    events: list[Event]
    """The lost events, in order. An epoch's first recovery has dealt with those of earlier epochs."""

    @classmethod
    async def find(cls, ledger: Ledger, published: Published, author: Author, epoch: int) -> "LostRules":
        found = await in_store_thread(list[Event], rules.since(published, epoch))
        async with ledger.database.connection() as connection:
            in_backup = await stored.at(connection, {(event.stream, event.seq) for event in found})
        kept = {event.hash for event in in_backup.values()}
        lost: dict[bytes, Event] = {}
        for event in found:
            if event.hash not in kept:
                lost.setdefault(event.hash, event)
        return cls(ledger, author, list(lost.values()))

    @property
    def corpora(self) -> list[str]:
        """The ids of the corpora that the backup lacks."""
        return [event.stream for event in self.events if event.HasField("corpus_created")]

    @property
    def recoveries(self) -> list[Event]:
        """The recoveries that came after the backup was made."""
        return [event for event in self.events if event.HasField("log_recovered")]

    async def apply(self) -> AsyncIterator[LostChange]:
        """Reapplies the lost rules. It is idempotent."""
        last = {_subject(event): event for event in self.events if not event.HasField("hold_scoped")}
        for event in sorted(last.values(), key=lambda event: event.time.ToMicroseconds()):
            async with self.ledger.database.transaction(event.stream) as connection:
                outcome = await self._apply(connection, event)
            if outcome:
                yield LostChange(time=event.time, description=outcome[0], restored=outcome[1])

    async def _apply(self, connection: Connection, event: Event) -> _Outcome:
        if event.stream == grants.STREAM:
            is_grant = event.HasField("grant_changed")
            return await (self._grant(connection, event) if is_grant else self._key(connection, event))
        name, is_there = await self._corpus(connection, event.stream.removesuffix("/retention"))
        match event.WhichOneof("fact"):
            case "corpus_created" if not is_there:
                return await self._created(connection, event, name)
            case "corpus_deleted" if is_there:
                query = "SELECT deleted FROM corpora WHERE id = %s"
                if not await value(connection, query, (event.stream,)):
                    await self._again(connection, event)
                return f"The corpus {name} was deleted.", True
            case "retention_set":
                days, query = event.retention_set.days, "SELECT retention_days FROM corpora WHERE id = %s"
                if await value(connection, query, (event.stream.removesuffix("/retention"),)) not in (
                    None,
                    days,
                ):
                    await self._again(connection, event)
                return f"The retention period of {name} was set to {days:,} days.", is_there
            case "hold_placed":
                return (
                    await self._hold(connection, event, name) if is_there else (_placed(event, name), False)
                )
            case "hold_released" if await _stands(connection, event.hold_released.hold):
                await self._again(connection, event)
                return f"Hold {event.hold_released.hold} in {name} was released.", True
            case "hold_released" if not await value(connection, _WAS_PLACED, (event.hold_released.hold,)):
                return (
                    f"Hold {event.hold_released.hold} in {name} was placed and released, so it needs nothing.",
                    False,
                )
        return None

    async def _created(self, connection: Connection, event: Event, name: str) -> _Outcome:
        """Recreates a lost corpus, empty and under its own id, so that its erasures and holds apply to every backup."""
        namesake = await catalog.find(connection, name)
        if not event.corpus_created.content.name or (namesake and not namesake.deleted):
            return f"The corpus {name} was created.", False
        await self._again(connection, event)
        return f"The corpus {name} was created. It is empty until you ingest again.", True

    async def _hold(self, connection: Connection, event: Event, corpus: str) -> _Outcome:
        placed, remark = event.hold_placed, ""
        scope = [
            each for each in self.events if placed.scoped and each.hash == event.previous and not each.erased
        ]
        query = "SELECT true FROM versions WHERE document_key = %s LIMIT 1"
        if placed.scoped and not scope:
            placed.scoped = placed.with_runs = False
            remark = " Its selectors were lost, so it holds the whole corpus."
        elif placed.document_key and not await value(connection, query, (placed.document_key,)):
            remark = " Its document was lost, and is held as soon as it is ingested again."
        if not await _stands(connection, placed.hold):
            await self._again(connection, *scope, event, remark=remark)
        return _placed(event, corpus) + remark, True

    async def _grant(self, connection: Connection, event: Event) -> _Outcome:
        grant = event.grant_changed
        query = "SELECT groups, any_group FROM grants WHERE (principal_key, corpus, role) = (%s, %s, %s)"
        held = await rows(connection, query, (grant.principal_key, grant.corpus, grant.role))
        where = "*" if grant.corpus == "*" else (await self._corpus(connection, grant.corpus))[0]
        what = f"The {word(Role, grant.role)} role of {grant.content.principal} on {where}"
        if not held:
            return (f"{what} was granted.", False) if grant.granted else None
        if not grant.granted:
            await self._again(connection, event)
            return f"{what} was revoked.", True
        [(groups, any_group)], wanted, wants_any = held, set(grant.content.groups), vouches_for_any(grant)
        if (wanted, wants_any) == (set(groups), any_group):
            return None
        if wants_any:
            return f"{what} was given any group.", False
        # A delegate keeps the groups that both grants allow.
        both = wanted if any_group else wanted & set(groups)
        if any_group or both != set(groups):
            grant.only_listed, grant.content.groups[:] = True, sorted(both)
            await self._again(connection, event)
        return f"{what} was given other groups.", both == wanted

    async def _key(self, connection: Connection, event: Event) -> _Outcome:
        key = fact_of(event)
        name = await value(connection, "SELECT name FROM api_keys WHERE id = %s", (key.id,))
        if event.HasField("api_key_created"):
            return None if name else (f"The API key {key.id} was created for {key.content.name}.", False)
        # Revoking the last key of a name also revokes that name's keys that an earlier restore had lost.
        query = "SELECT id, name FROM api_keys WHERE id = %s OR (name = %s AND created <= %s) ORDER BY id"
        revoked = await rows(connection, query, (key.id, key.content.name, event.time.ToDatetime(UTC)))
        if not revoked:
            return None
        await self._again(
            connection,
            *(Event(stream=event.stream, api_key_revoked=ApiKeyRevoked(id=id_)) for id_, _ in revoked),
        )
        return " ".join(f"The API key {id_} of {name} was revoked." for id_, name in revoked), True

    async def _corpus(self, connection: Connection, corpus_id: str) -> tuple[str, bool]:
        """The corpus's name, and whether the backup has it."""
        if corpus := await catalog.find(connection, corpus_id):
            return corpus.name, True
        created = (each.corpus_created.content.name for each in self.events if each.stream == corpus_id)
        return next(filter(None, created), corpus_id), False

    async def _again(self, connection: Connection, *events: Event, remark: str = "") -> None:
        writer = await self.ledger.writer(connection, events[0].stream, self.author)
        await name_actors(connection, events)
        for event in events:
            again = Event(**{str(event.WhichOneof("fact")): fact_of(event)})
            if event.WhichOneof("fact") in ("hold_placed", "hold_released", "retention_set"):
                content = fact_of(again).content
                first = _AGAIN.format(event.time.ToDatetime(), event.actor_name or event.actor)
                content.reason = f"{content.reason} {first}{remark}".strip()
            writer.add(again)
        await writer.flush(connection)


def _subject(event: Event) -> Hashable:
    fact = fact_of(event)
    match event.WhichOneof("fact"):
        case "hold_placed" | "hold_released":
            return "hold", fact.hold
        case "grant_changed":
            return fact.principal_key, fact.corpus, fact.role
        case "api_key_created" | "api_key_revoked":
            return "key", fact.id
        case "corpus_created":  # Even one that was deleted since has erasures to keep on record.
            return "created", event.stream
    return event.stream


def _placed(event: Event, corpus: str) -> str:
    return f"Hold {event.hold_placed.hold} in {corpus} was placed."


async def _stands(connection: Connection, hold: str) -> bool:
    return bool(await value(connection, "SELECT true FROM holds WHERE id = %s", (hold,)))
