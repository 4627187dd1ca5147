"""Legal holds and the minimum retention period."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select

from leafscar.corpus import documents
from leafscar.corpus.catalog import Corpus
from leafscar.errors import InvalidArgument, NotFound, PermissionDenied
from leafscar.governance import selection
from leafscar.governance.access.filters import check_filters
from leafscar.governance.access.reading import EVERYTHING, Reader
from leafscar.ledger import Author, Ledger, requested
from leafscar.ledger.postgres import Connection, compiled, rows, value
from leafscar.record.format import Broken, short_id
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event


def stream_of(corpus: Corpus) -> str:
    return f"{corpus.id}/retention"


def reason_of(text: str, override_retention: str = "") -> facts.Reason:
    if not text.strip():
        raise InvalidArgument("Give a reason for the record.", field="reason")
    if override_retention and not override_retention.strip():
        raise InvalidArgument("Say why the retention period may be overridden.", field="override_retention")
    return facts.Reason(reason=text, override_retention=override_retention)


async def scope_of(
    ledger: Ledger, connection: Connection, corpus: Corpus, seq: int
) -> facts.HoldScoped.Content:
    """The selectors of the hold in force that was placed at `seq`."""
    event = await ledger.event(connection, stream_of(corpus), seq - 1)
    if not event.hold_scoped.HasField("content"):  # Continuing could erase what is held.
        raise Broken(event.stream, event.seq, "what a hold in force covers is missing")
    return event.hold_scoped.content


async def any_has_filters(ledger: Ledger, connection: Connection, corpus: Corpus) -> bool:
    """Whether a hold in force selects documents by their metadata."""
    scoped = await rows(connection, "SELECT seq FROM holds WHERE corpus = %s AND scoped", (corpus.id,))
    return any([(await scope_of(ledger, connection, corpus, seq)).documents.filters for (seq,) in scoped])


@dataclass(frozen=True)
class Holds:
    ledger: Ledger

    async def place(
        self,
        author: Author,
        corpus: Corpus,
        document_id: str,
        run: str,
        reason: str,
        *,
        scope: facts.HoldScoped.Content | None = None,
        with_runs: bool = False,
    ) -> str:
        key = document_id and documents.document_key(self.ledger.keys, corpus, document_id)
        placed = facts.HoldPlaced(
            hold=short_id(),
            document_key=key,
            run=run,
            scoped=bool(scope),
            with_runs=with_runs,
            content=reason_of(reason),
        )
        if scope and (document_id or run):
            raise InvalidArgument("A hold names one document or run, or else has selectors.")
        if with_runs and not (key or (scope and scope.HasField("documents"))):
            raise InvalidArgument(
                "`with_runs` holds the runs that saw a held document, and no document is named."
            )
        if scope:
            selection.run_conditions(self.ledger, corpus, scope.runs)
            await check_filters(self.ledger.database, [corpus], EVERYTHING, scope.documents.filters)
        ids, runs = (
            (scope.documents.ids, scope.runs.runs)
            if scope
            else (filter(None, [document_id]), filter(None, [run]))
        )
        async with self.ledger.database.transaction(stream_of(corpus)) as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return earlier.hold_placed.hold
            await self._check_there(connection, corpus, list(ids), list(runs))
            if scope and scope.runs.conversation:
                scope.runs.conversation = await _first_run(connection, corpus, scope.runs.conversation)
            events = [Event(hold_scoped=facts.HoldScoped(content=scope))] if scope else []
            events.append(requested(Event(hold_placed=placed), author))
            await self.ledger.write(connection, stream_of(corpus), author, *events)
        return placed.hold

    async def matches(
        self, corpus: Corpus, scope: facts.HoldScoped.Content, reader: Reader
    ) -> dict[str, int]:
        """How many items each selector matches so far. 0 is allowed: a matter may be held before any search."""
        counts = {}
        async with self.ledger.database.connection() as connection:
            if scope.HasField("runs"):
                query = select(func.count()).where(
                    *selection.run_conditions(self.ledger, corpus, scope.runs, reader)
                )
                counts["runs"] = await value(connection, *compiled(query))
            if scope.HasField("documents"):
                keys = await selection.document_keys(self.ledger, connection, corpus, scope.documents)
                counts["documents"] = len(keys)
        return counts

    async def release(self, author: Author, corpus: Corpus, hold: str, reason: str) -> None:
        async def decide(connection: Connection) -> Event:
            if not await value(
                connection, "SELECT true FROM holds WHERE (id, corpus) = (%s, %s)", (hold, corpus.id)
            ):
                raise NotFound(f"No hold {hold[:40]!r} is in force in {corpus.name}.")
            return Event(hold_released=facts.HoldReleased(hold=hold, content=reason_of(reason)))

        await self.ledger.append(stream_of(corpus), author, decide)

    async def set_retention(
        self, author: Author, corpus: Corpus, days: int, reason: str, *, may_shorten: bool
    ) -> None:
        async def decide(connection: Connection) -> Event:
            now = await value(connection, "SELECT retention_days FROM corpora WHERE id = %s", (corpus.id,))
            if days < now and not may_shorten:
                raise PermissionDenied(
                    f"The retention period is {now:,} days. Only an admin may shorten it.", field="days"
                )
            return Event(retention_set=facts.RetentionSet(days=days, content=reason_of(reason)))

        await self.ledger.append(stream_of(corpus), author, decide)

    async def _check_there(
        self, connection: Connection, corpus: Corpus, document_ids: Sequence[str], runs: Sequence[str]
    ) -> None:
        """Checks that each document and run exists. A mistyped name would silently hold nothing."""
        ids = {documents.document_key(self.ledger.keys, corpus, id_): id_ for id_ in document_ids}
        query = "SELECT document_key FROM versions WHERE document_key = ANY (%s) AND NOT erased"
        for key in ids.keys() - {key for (key,) in await rows(connection, query, (list(ids),))}:
            raise documents.not_found(corpus, ids[key])
        query = "SELECT name FROM runs WHERE name = ANY (%s) AND is_governed_by(runs, %s)"
        for run in set(runs) - {name for (name,) in await rows(connection, query, (list(runs), corpus.id))}:
            raise NotFound(f"There is no run {run[:100]!r} in {corpus.name}.")


async def _first_run(connection: Connection, corpus: Corpus, run: str) -> str:
    """A hold names a conversation by its first run, which any backup that has a part of it has too.

    Only a corpus that the first run searched governs every run of the conversation.
    """
    query = """SELECT first.name, is_governed_by(first, %(corpus)s), (SELECT name FROM corpora WHERE id = first.corpus)
               FROM runs named JOIN runs first ON first.name = coalesce(named.conversation, named.name)
               WHERE named.name = %(run)s AND is_governed_by(named, %(corpus)s)"""
    for first, is_governed, its_corpus in await rows(connection, query, {"run": run, "corpus": corpus.id}):
        if not is_governed:
            raise InvalidArgument(
                f"The conversation began in {its_corpus}. To hold all of it, place the hold there."
            )
        return str(first)
    raise NotFound(f"There is no run {run[:100]!r} in {corpus.name}.")
