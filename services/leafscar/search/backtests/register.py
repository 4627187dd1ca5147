"""Each backtest's events: its sample, its result, and its approvals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import func, select

from leafscar.corpus.catalog import Corpus
from leafscar.errors import FailedPrecondition, InvalidArgument, NotFound
from leafscar.governance import selection
from leafscar.governance.access.reading import Reader
from leafscar.governance.access.users import name_actors
from leafscar.ledger import Author, Ledger, Sealer
from leafscar.ledger.postgres import Connection, compiled, rows
from leafscar.ledger.projections.tables import IS_LIVE, runs
from leafscar.record.format import short_id
from leafscar.search.set_up import SetUps
from leafscar.v1.backtest_facts_pb2 import BacktestApproved, BacktestFinished, BacktestStarted
from leafscar.v1.backtest_pb2 import CreateBacktestRequest
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import Reason

USUAL_SAMPLE, MOST_APPROVALS = 200, 20

_EVENTS = "SELECT seq FROM backtests WHERE (corpus, id) = (%s, %s) ORDER BY seq"
_PAGE = """SELECT id FROM backtests WHERE corpus = %(corpus)s AND is_start
           AND seq < ALL (SELECT seq FROM backtests WHERE id = %(before)s) ORDER BY seq DESC LIMIT %(limit)s"""


class Entry(NamedTuple):
    corpus: Corpus
    start: Event
    end: Event | None = None
    approvals: Sequence[Event] = ()

    @property
    def started(self) -> BacktestStarted:
        return self.start.backtest_started

    @property
    def result(self) -> Event:
        if not self.end:
            resume = f"leafscar backtest {self.corpus.name} --resume {self.started.backtest}"
            raise FailedPrecondition(f"The backtest has not finished. If it was interrupted, run `{resume}`.")
        return self.end


def stream_of(corpus: Corpus) -> str:
    return f"{corpus.id}/backtests"


@dataclass(frozen=True)
class Register:
    ledger: Ledger
    sealer: Sealer
    set_ups: SetUps

    async def plan(self, reader: Reader, corpus: Corpus, asked: CreateBacktestRequest) -> BacktestStarted:
        """The sample is the first runs in the order of a hash of the seed and their names."""
        if not 0 <= asked.fail_under <= 1:
            raise InvalidArgument("The gate is a share from 0 to 1, such as 0.95.", field="fail_under")
        tried = self.set_ups.chosen(candidate=asked.candidate)
        if policy := asked.policy or tried.own_policy:
            tried.policies.named(policy)
        if asked.selector.document_id:
            await self.sealer.catch_up(corpus.id)
        is_search = IS_LIVE, runs.c.fork_of.is_(None), runs.c.rollout_of.is_(None)
        query = (
            select(runs.c.name, func.count().over())
            .where(*selection.run_conditions(self.ledger, corpus, asked.selector, reader), *is_search)
            .order_by(func.md5(f"{asked.seed} " + runs.c.name))
            .limit(asked.sample or USUAL_SAMPLE)
        )
        if not (drawn := await self.ledger.database.rows(*compiled(query))):
            raise NotFound(f"No recorded search of {corpus.name} matches, so there is nothing to run again.")
        return BacktestStarted(
            backtest=short_id(),
            seed=asked.seed,
            population=drawn[0][1],
            runs=[name for name, _ in drawn],
            policy=policy,
            candidate=asked.candidate,
            present=self.set_ups.present.parts,
            tried=tried.parts,
            max_tokens=asked.max_tokens,
            fail_under=asked.fail_under if asked.HasField("fail_under") else None,
        )

    async def begin(self, author: Author, corpus: Corpus, started: BacktestStarted) -> Entry:
        event = await self.ledger.append(stream_of(corpus), author, Event(backtest_started=started))
        return await self.get(corpus, event.backtest_started.backtest)

    async def finish(self, author: Author, corpus: Corpus, result: BacktestFinished) -> Entry:
        """If two callers ran it at once, the first result stands."""
        async with self.ledger.database.transaction(stream_of(corpus)) as connection:
            if not (await self._read(connection, corpus, result.backtest)).end:
                await self.ledger.write(
                    connection, stream_of(corpus), author, Event(backtest_finished=result)
                )
        return await self.get(corpus, result.backtest)

    async def approve(self, author: Author, entry: Entry, reason: Reason) -> Entry:
        if len(entry.approvals) >= MOST_APPROVALS:
            raise FailedPrecondition(f"The backtest has {MOST_APPROVALS} approvals, which is the most.")
        fact = BacktestApproved(backtest=entry.started.backtest, result=entry.result.hash, content=reason)
        await self.ledger.append(stream_of(entry.corpus), author, Event(backtest_approved=fact))
        return await self.get(entry.corpus, fact.backtest)

    async def get(self, corpus: Corpus, id_: str) -> Entry:
        async with self.ledger.database.connection() as connection:
            return await self._read(connection, corpus, id_)

    async def page(self, corpus: Corpus, before: str, limit: int) -> list[Entry]:
        found = await self.ledger.database.rows(
            _PAGE, {"corpus": corpus.id, "before": before, "limit": limit}
        )
        return [await self.get(corpus, id_) for (id_,) in found]

    async def _read(self, connection: Connection, corpus: Corpus, id_: str) -> Entry:
        seqs = await rows(connection, _EVENTS, (corpus.id, id_))
        if not (events := [await self.ledger.event(connection, stream_of(corpus), seq) for (seq,) in seqs]):
            raise NotFound(
                f"{corpus.name} has no backtest {id_[:40]!r}. `leafscar audit backtests` lists them."
            )
        await name_actors(connection, events)
        return Entry(corpus, events[0], next(iter(events[1:2]), None), events[2:])
