"""Questions that the read tables answer."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists, select, tuple_

from leafscar.audit import listing
from leafscar.audit.descriptions import describe
from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.errors import LedgerBroken
from leafscar.governance import selection
from leafscar.governance.access.reading import Reader
from leafscar.governance.access.users import name_actors
from leafscar.harness.fold import fold
from leafscar.ledger import Author, Ledger, Sealer, changes
from leafscar.ledger.postgres import Connection, compiled, value
from leafscar.ledger.projections.tables import governed_by, runs
from leafscar.record import feedback
from leafscar.record.format import NotYet
from leafscar.v1.audit_pb2 import ListRunsRequest
from leafscar.v1.backtest_pb2 import Change
from leafscar.v1.common_pb2 import RUN_STATE_FAILED, RunSelector
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run
from leafscar.v1.service_facts_pb2 import DocumentAdded


@dataclass(frozen=True)
class Queries:
    ledger: Ledger
    sealer: Sealer

    async def runs(
        self, corpus: Corpus | None, asked: ListRunsRequest, reader: Reader, before: str, limit: int
    ) -> list[Run]:
        """Lists runs, newest first, starting after the run named `before`."""
        if corpus and asked.selector.document_id:
            await self.sealer.catch_up(corpus.id)
        filters = list(self._filters(corpus, asked, reader))
        return await self._listed(filters, reader, before, limit, with_documents=asked.with_documents)

    async def forks(
        self, name: str, owner: Author | None, reader: Reader, before: str, limit: int
    ) -> list[Run]:
        """A run's forks or, with `owner`, only that one's own."""
        filters = [runs.c.fork_of == name, *(_made_by(owner) if owner else ())]
        return await self._listed(filters, reader, before, limit, with_documents=False)

    async def own_runs(
        self, corpus: Corpus, owner: Author, reader: Reader, before: str, limit: int
    ) -> list[Run]:
        filters = [governed_by(corpus.id), runs.c.rollout_of.is_(None), *_made_by(owner)]
        return await self._listed(filters, reader, before, limit, with_documents=False)

    async def run(self, name: str, reader: Reader) -> Run:
        async with self.ledger.database.connection() as connection:
            record = await reader.run(self.ledger, connection, name)
            await name_actors(connection, record.feedback)
            is_followed = await value(
                connection, *compiled(select(exists().where(runs.c.conversation == name)))
            )
        described = await describe(self.ledger, fold(record.history), None)
        feedback.add_to(described, record.answers, record.feedback)
        described.conversation = name if is_followed else described.conversation
        return described

    async def conversation(self, name: str, reader: Reader, after: str, limit: int) -> list[Run]:
        """The turns of a run's conversation, oldest first, starting after the run named `after`."""
        query = select(runs.c.name).where(selection.turns_of(name)).order_by(runs.c.created, runs.c.name)
        if after:
            mark = runs.alias()
            place = select(mark.c.created, mark.c.name).filter_by(name=after).scalar_subquery()
            query = query.where(tuple_(runs.c.created, runs.c.name) > place)
        found = await self.ledger.database.rows(*compiled(query.limit(limit)))
        return [await self.run(turn, reader) for (turn,) in found]

    async def events(self, stream: str, reader: Reader, after: int, limit: int) -> Sequence[Event]:
        async with self.ledger.database.connection() as connection:
            events = await self.ledger.events(connection, stream, after=after, limit=limit)
            if events and reader.clearance is not None:
                events = await self._withheld(connection, events, reader)
            await name_actors(connection, events)
        return events

    async def changes(self, corpus: Corpus | None, before: int, limit: int) -> list[Change]:
        """The service's changes with the corpus's, newest first."""
        async with self.ledger.database.connection() as connection:
            events = [
                event
                for event in reversed(await self.ledger.events(connection, changes.STREAM))
                if (not before or event.seq < before)
                and (not corpus or event.set_up_changed.corpus in ("", corpus.id))
            ][:limit]
            await name_actors(connection, events)
            names = {each.id: each.name for each in await catalog.every(connection)}
        return [
            Change(
                time=event.time,
                corpus=names.get(event.set_up_changed.corpus, ""),
                caller=event.actor_name or event.actor,
                differences=event.set_up_changed.differences,
                seq=event.seq,
            )
            for event in events
        ]

    async def _listed(
        self,
        filters: Sequence[ColumnElement[bool]],
        reader: Reader,
        before: str,
        limit: int,
        *,
        with_documents: bool,
    ) -> list[Run]:
        listed = await listing.page(
            self.ledger, self.sealer, filters, before, limit, with_documents=with_documents
        )
        async with self.ledger.database.connection() as connection:
            closed = await reader.closed_runs(connection, [run.name for run in listed])
        for run in listed:
            if run.name in closed:
                for field in ("query", "labels", "purpose", "gaps", "failure_message", "documents"):
                    run.ClearField(field)
                run.withheld = True
            elif run.state == RUN_STATE_FAILED and not reader.reads_everything:
                await self._withhold_failure(run, reader)
        return listed

    async def _withheld(self, connection: Connection, page: list[Event], reader: Reader) -> list[Event]:
        """A page of one stream, with the text that this reader may not read withheld."""
        stream, seqs = page[0].stream, range(page[0].seq, page[-1].seq + 1)
        kind, _, id_ = stream.partition("/")
        if kind in ("runs", "answers", "feedback"):
            record = await reader.run(self.ledger, connection, f"runs/{id_}")
            return [event for event in record.events if event.stream == stream and event.seq in seqs]
        named = [event.document_added.version or event.original_recorded.version for event in page]
        versions = await reader.hidden(connection, named)
        documents = await reader.hidden_documents(
            connection, {event.record_read.document_key for event in page}
        )
        for event in page:
            if event.document_added.version in versions:
                content = event.document_added.content
                content.CopyFrom(
                    DocumentAdded.Content(id=content.id, readers=content.readers, denied=content.denied)
                )
                event.withheld = True
            elif event.original_recorded.version in versions:
                event.original_recorded.ClearField("content")
                event.withheld = True
            elif event.record_read.document_key in documents and event.record_read.content.text:
                event.record_read.ClearField("content")  # The words of a clause, which a reader asked about.
                event.withheld = True
        return page

    async def _withhold_failure(self, run: Run, reader: Reader) -> None:
        """Withholds a failure message, because a model server's error may quote the prompt."""
        withheld = True
        with suppress(LedgerBroken, NotYet):
            withheld = (await reader.read_run(self.ledger, run.name)).history[-1].withheld
        if withheld:
            run.failure_message, run.withheld = "", True

    def _filters(
        self, corpus: Corpus | None, asked: ListRunsRequest, reader: Reader
    ) -> Iterator[ColumnElement[bool]]:
        plain = {
            field.name: value
            for field, value in asked.ListFields()
            if field.name in ("caller", "state", "since", "until")
        }
        yield from selection.run_conditions(self.ledger, corpus, asked.selector, reader)
        for name, given in plain.items():  # The request's own fields, which a selector also has.
            selector = RunSelector(
                **{name: given}, runs=asked.selector.runs, backtest=asked.selector.backtest
            )
            yield from selection.run_conditions(self.ledger, None, selector)
        if asked.policy:
            yield runs.c.policy == asked.policy
        if asked.suspect:
            yield runs.c.suspects > 0


def _made_by(owner: Author) -> list[ColumnElement[bool]]:
    """By this caller, for this user."""
    return [runs.c.actor == owner.actor, runs.c.user_id == (owner.user or None)]
