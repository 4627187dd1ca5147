"""Runs one recorded search again: with its user's clearance, its filters and its corpus versions.

A test belongs to the service and to no caller, so only the audit role reads it.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.embedding import Embedders
from leafscar.errors import Erased
from leafscar.governance.access.permissions import Caller, searcher_of
from leafscar.governance.access.reading import Reader
from leafscar.harness import render2
from leafscar.harness.fold import fold
from leafscar.harness.state import Run, governing, index_of, snapshots_of, version_of
from leafscar.ledger import Author, Ledger
from leafscar.ledger.postgres import Connection, int_array, rows, value
from leafscar.record import backtests
from leafscar.record.feedback import streams_about
from leafscar.record.format import SERVICE, short_id
from leafscar.search.runs.conversations import Conversations
from leafscar.search.runs.limits import Limits
from leafscar.search.runs.starter import Starter
from leafscar.search.runs.workers import Workers
from leafscar.search.set_up import EXTERNAL, SetUps
from leafscar.v1 import backtest_facts_pb2 as facts
from leafscar.v1.common_pb2 import FAILURE_ACCESS_LOST, FAILURE_ERASED, Budget, Sampling
from leafscar.v1.events_pb2 import Event, Request
from leafscar.v1.run_facts_pb2 import RunStarted, Trial

_IS_ERASED = """SELECT erased IS NOT NULL OR EXISTS (SELECT FROM users WHERE id = user_id AND name IS NULL)
                FROM runs WHERE name = %s"""
_FIRST_CHUNKS = "SELECT version, first_chunk FROM versions WHERE version = ANY (%s::int[])"
_LOOK_SECONDS = 0.1
_MEANWHILE = {FAILURE_ERASED: facts.SKIPPED_ERASED, FAILURE_ACCESS_LOST: facts.SKIPPED_CLOSED_TO_ITS_USER}


class Skip(Exception):
    def __init__(self, why: facts.Skipped.ValueType) -> None:
        self.why = why


class Recorded(NamedTuple):
    """A search that can be repeated."""

    run: Run
    case: facts.Case
    searcher: Caller
    corpora: Sequence[Corpus]


class Side(NamedTuple):
    """What a search is run again with."""

    name: str
    policy: str = ""
    candidate: bool = False


async def with_rollouts(ledger: Ledger, connection: Connection, name: str) -> list[Run]:
    run = fold(await ledger.history(connection, name))
    return [run, *[fold(await ledger.history(connection, each)) for each in run.started.rollouts]]


@dataclass(frozen=True)
class Tests:
    ledger: Ledger
    starter: Starter
    workers: Workers
    conversations: Conversations
    embedders: Embedders
    set_ups: SetUps
    limits: Limits

    async def recorded(self, tester: Reader, name: str, *, has_policy: bool) -> Recorded:
        """Raises `Skip` unless a test of the search would be allowed, and fair."""
        async with self.ledger.database.connection() as connection:
            if await tester.closed_runs(connection, [name]):
                raise Skip(facts.SKIPPED_CLOSED_TO_THE_TESTER)
            run, *rollouts = await with_rollouts(self.ledger, connection, name)
            # Without the user's name, a document that is denied to them by name would be open.
            if await value(connection, _IS_ERASED, (name,)):
                raise Skip(facts.SKIPPED_ERASED)
            if not (run.end and run.end.HasField("run_completed")):
                raise Skip(facts.SKIPPED_NOT_COMPLETED)
            if run.started.policy == EXTERNAL and not has_policy:
                raise Skip(facts.SKIPPED_DRIVEN_BY_ITS_CALLER)
            found = [await catalog.find(connection, id_) for id_ in governing(run.started)]
            if len(corpora := [each for each in found if each and not each.deleted]) < len(found):
                raise Skip(facts.SKIPPED_CORPUS_DELETED)
            searcher = replace(await searcher_of(connection, run.start), actor=SERVICE)
            answers, received = [await self.ledger.events(connection, each) for each in streams_about(name)]
            cited = backtests.cited_in(answers, received)
            await _check_findable(connection, run, searcher, [*backtests.results_of(run), *cited])
        case = facts.Case(cited=cited, answers=len(answers), feedback=len(received))
        case.recorded.CopyFrom(backtests.score([run, *rollouts], run, cited))
        return Recorded(
            run, case, searcher, [each for each in corpora if each.id in snapshots_of(run.started)]
        )

    async def again(self, backtest: Event, recorded: Recorded, side: Side, most_tokens: int) -> list[Run]:
        """The test once it has ended, and its rollouts. Its name follows from what it tests, so it is run once."""
        key = self.ledger.keys.hide("test", backtest.hash, recorded.run.name, side.name)
        author = Author(request=Request(key=key, payload_key=key))
        if not (name := await self.starter.earlier(author)):
            name = await self._start(author, backtest.backtest_started.backtest, recorded, side, most_tokens)
        if feed := self.workers.feed_of(name):
            await feed.until_over()
        while await self.ledger.database.rows(
            "SELECT FROM runs WHERE (name, state) = (%s, 'running')", (name,)
        ):
            await asyncio.sleep(_LOOK_SECONDS)
        async with self.ledger.database.connection() as connection:
            runs = await with_rollouts(self.ledger, connection, name)
        if runs[0].end and (why := _MEANWHILE.get(runs[0].end.run_failed.failure)):
            raise Skip(why)
        return runs

    async def _start(
        self, author: Author, backtest: str, recorded: Recorded, side: Side, most_tokens: int
    ) -> str:
        run, corpora, set_up = recorded.run, recorded.corpora, self.set_ups.chosen(candidate=side.candidate)
        started = self._like(run.started, most_tokens)
        started.trial.CopyFrom(Trial(backtest=backtest, repeats=run.name, candidate=side.candidate))
        own = run.started.policy if run.started.policy in set_up.policies.by_name else set_up.policies.default
        set_up.describe(started, side.policy or own)
        if side.candidate:
            corpora = [await self.embedders.under_candidate(corpus) for corpus in corpora]
        past = await self.conversations.as_found_by(run) if run.started.conversation.follows else None
        try:
            return await self.starter.test(author, recorded.searcher, corpora, started, past)
        except Erased:
            raise Skip(facts.SKIPPED_ERASED) from None

    def _like(self, recorded: RunStarted, most_tokens: int) -> RunStarted:
        """The same request, within today's limits and with a new seed. It needs no labels."""
        started, limits = RunStarted(), self.limits
        started.CopyFrom(recorded)
        for field in ("labels", "purpose", "dialect"):
            started.content.ClearField(field)
        started.render_version = render2.VERSION
        started.rollouts[:] = [f"runs/{short_id()}" for _ in recorded.rollouts]
        for name in (field.name for field in Budget.DESCRIPTOR.fields):
            caps = (
                getattr(recorded.budget, name),
                getattr(limits.budget, name),
                most_tokens * (name == "max_tokens"),
            )
            setattr(started.budget, name, min(filter(None, caps), default=0))
        lowered = {
            field.name: min(given, getattr(limits.sampling, field.name))
            for field, given in recorded.sampling.ListFields()
            if field.name != "seed"
        }
        started.sampling.CopyFrom(limits.sampling_for(Sampling(**lowered)))
        return started


async def _check_findable(connection: Connection, run: Run, searcher: Caller, chunks: Sequence[str]) -> None:
    """No set-up should be blamed for a passage that none could return today."""
    started, versions = run.started, set(map(version_of, chunks))
    user = Reader(searcher.clearance, with_deleted=started.with_deleted or not started.HasField("as_of"))
    if await user.hidden(connection, {*versions, *started.conversation.shown}):
        raise Skip(facts.SKIPPED_CLOSED_TO_ITS_USER)
    firsts: dict[int, int] = dict(await rows(connection, _FIRST_CHUNKS, (int_array(versions),)))
    if any(index_of(id_) < firsts[version_of(id_)] for id_ in chunks):
        raise Skip(facts.SKIPPED_RECHUNKED)
