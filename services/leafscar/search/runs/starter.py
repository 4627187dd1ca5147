"""Commands that begin a run: a search, its rollouts, a run that the caller drives, a fork, and a test."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import product

from leafscar.corpus.catalog import Corpus, version_at
from leafscar.corpus.scope import Scope, Snapshot
from leafscar.errors import InvalidArgument
from leafscar.governance.access.filters import check_filters
from leafscar.governance.access.permissions import Caller, Roles, record_searcher
from leafscar.governance.access.reading import Reader
from leafscar.harness import render2, steps
from leafscar.harness.fold import fold
from leafscar.harness.prompts import Renderer
from leafscar.harness.state import snapshots_of
from leafscar.ledger import Author, Ledger, check_same, requested
from leafscar.ledger.commits import Fenced
from leafscar.ledger.releases import CODE_VERSION
from leafscar.operations.telemetry import Telemetry
from leafscar.operations.turns import Pace
from leafscar.record.format import short_id
from leafscar.search.retrieval.indexed import Indexing
from leafscar.search.runs.conversations import Conversations, Past
from leafscar.search.runs.forks import ForkPoints
from leafscar.search.runs.journal import Journal, Journals
from leafscar.search.runs.limits import Limits
from leafscar.search.runs.workers import Workers
from leafscar.search.set_up import EXTERNAL, SetUps
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import CUT_SHORT_COST
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import ForkRunRequest, SearchRequest


@dataclass(frozen=True)
class Starter:
    ledger: Ledger
    journals: Journals
    workers: Workers
    fork_points: ForkPoints
    conversations: Conversations
    set_ups: SetUps
    indexing: Indexing
    limits: Limits
    telemetry: Telemetry
    _pace: Pace = field(default_factory=Pace)

    async def search(
        self, author: Author, caller: Caller, roles: Roles, corpora: Sequence[Corpus], request: SearchRequest
    ) -> str:
        set_up = self.set_ups.present
        policy = set_up.policies.named(name := request.policy or set_up.policies.default)
        async with self._pace.work():
            started = await self._started(caller, roles, corpora, request)
            set_up.describe(started, name)
            if request.rollouts > 1:
                started.rollouts.extend(f"runs/{short_id()}" for _ in range(request.rollouts))
            recalled = await self._follow(started, caller, corpora, request.follows)
            if started.budget.max_tokens and policy.model:
                _check_affordable(started, recalled)
            return await self._start(author, caller, started, then=recalled)

    async def earlier(self, author: Author) -> str:
        """The run that this request id has already started, or an empty string."""
        if author.request:
            async with self.ledger.database.connection() as connection:
                for first in await self.ledger.events(connection, f"runs/{author.request.key}", limit=1):
                    check_same(first.request, author.request)
                    return first.stream
        return ""

    async def open(
        self, author: Author, caller: Caller, roles: Roles, corpora: Sequence[Corpus], request: SearchRequest
    ) -> str:
        started = await self._started(caller, roles, corpora, request)
        self.set_ups.present.describe(started, EXTERNAL)
        recalled = await self._follow(started, caller, corpora, request.follows)
        return await self._start(author, caller, started, then=recalled)

    async def fork(
        self,
        author: Author,
        caller: Caller,
        roles: Roles,
        corpora: Sequence[Corpus],
        parent: str,
        request: ForkRunRequest,
    ) -> str:
        history = await self.ledger.read_history(parent)
        inherited = await self.fork_points.inherited(caller, history, request.restore, request.turn)
        whole, before, last = fold(history), fold(inherited), inherited[-1]

        started = facts.RunStarted()
        started.CopyFrom(whole.started)
        started.rollout_of, started.code_version = "", CODE_VERSION
        if cap := self.limits.budget.max_tokens:  # It may be newer than the run.
            started.budget.max_tokens = min(started.budget.max_tokens or cap, cap)
        if request.latest:
            now = {corpus.id: corpus.version for corpus in corpora}
            _pin(started, {corpus: now[corpus] for corpus in snapshots_of(started)})
            started.with_deleted, started.deleted_left_out = False, 0
            started.ClearField("as_of")
        elif not started.HasField("as_of"):  # It is a search of an earlier time, under that search's rules.
            started.as_of.CopyFrom(whole.start.time)
        await self._settle_access(started, corpora, caller, roles)
        await self._name_indexes(started, corpora)
        started.fork.CopyFrom(
            facts.ForkPoint(run=last.stream, seq=last.seq, hash=last.hash, shown=before.seen)
        )
        restored = Event(chunks_restored=facts.ChunksRestored(chunks=dict.fromkeys(request.restore)))
        return await self._start(author, caller, started, inherited, [restored])

    async def test(
        self,
        author: Author,
        searcher: Caller,
        corpora: Sequence[Corpus],
        started: facts.RunStarted,
        past: Past | None,
    ) -> str:
        """Starts a backtest's run. `started` says whose search it repeats, and under which set-up."""
        await self._name_indexes(started, corpora)
        scope = Scope.of(started, corpora, searcher.clearance)
        recalled = [await self.conversations.recall(past, started, scope)] if past else []
        return await self._start(
            author, searcher, started, then=[Event(conversation_recalled=each) for each in recalled]
        )

    async def _name_indexes(self, started: facts.RunStarted, corpora: Sequence[Corpus]) -> None:
        by_id = {corpus.id: corpus for corpus in corpora}
        started.ClearField("indexed")
        started.indexed.extend(
            await self.indexing.of(Snapshot(by_id[id_], at) for id_, at in snapshots_of(started).items())
        )

    async def _started(
        self, caller: Caller, roles: Roles, corpora: Sequence[Corpus], request: SearchRequest
    ) -> facts.RunStarted:
        if not request.query.strip():
            raise InvalidArgument("The query is empty. Say what to search for.", field="query")
        if not all(key.strip() and value.strip() for key, value in request.labels.items()):
            raise InvalidArgument("A label needs a key and a value, as in matter=2024-017.", field="labels")
        reader = replace(Reader.of(caller, roles), clearance=caller.clearance)  # No role searches past it.
        await check_filters(self.ledger.database, corpora, reader, request.filters)
        as_of = request.as_of if request.HasField("as_of") else None
        started = facts.RunStarted(
            as_of=as_of,
            render_version=render2.VERSION,
            date=datetime.now(UTC).date().isoformat(),
            budget=self.limits.budget_for(request.budget),
            sampling=self.limits.sampling_for(request.sampling),
            top_k=request.top_k,
            allow_degraded=request.allow_degraded,
            rescue=request.rescue,
            per_document=request.per_document,
            content=facts.RunStarted.Content(
                query=request.query,
                filters=request.filters,
                labels=request.labels,
                purpose=request.purpose,
            ),
        )
        _pin(
            started, {c.id: await version_at(self.ledger, c, as_of) if as_of else c.version for c in corpora}
        )
        await self._settle_access(started, corpora, caller, roles)
        await self._name_indexes(started, corpora)
        return started

    async def _follow(
        self, started: facts.RunStarted, caller: Caller, corpora: Sequence[Corpus], follows: str
    ) -> list[Event]:
        """Makes the run a part of a conversation, and returns the event with what it recalls."""
        if not follows:
            return []
        past = await self.conversations.before(caller, follows)
        started.conversation.CopyFrom(past.link)
        asked, before = started.content, past.followed.started.content
        asked.purpose = asked.purpose or before.purpose
        if not asked.labels:  # So that a hold on a matter, or its export, misses no turn.
            asked.labels.update(before.labels)
        scope = Scope.of(started, corpora, caller.clearance)
        return [Event(conversation_recalled=await self.conversations.recall(past, started, scope))]

    async def _settle_access(
        self, started: facts.RunStarted, corpora: Sequence[Corpus], caller: Caller, roles: Roles
    ) -> None:
        """Records who searches. An `as_of` search finds documents deleted since, or counts them."""
        record_searcher(caller, started.content)
        if started.HasField("as_of"):
            started.with_deleted = Reader.of(caller, roles).with_deleted
            scope = Scope.of(started, corpora, caller.clearance)
            started.deleted_left_out = len(await scope.deleted(self.ledger.database))
        if started.per_document:
            scope = Scope.of(started, corpora, caller.clearance)
            started.documents_examined = await scope.documents(self.ledger.database)

    async def _start(
        self,
        author: Author,
        caller: Caller,
        started: facts.RunStarted,
        inherited: Sequence[Event] = (),
        then: Sequence[Event] = (),
    ) -> str:
        """The request id determines the run's name, so only one of two duplicates can write the first event."""
        name = f"runs/{author.request.key if author.request else short_id()}"
        span = self.telemetry.start_run(name, started, traceparent=author.traceparent)
        author, started.span_id = replace(author, trace_id=span.trace_id), span.span_id
        journal = self.journals.begin(
            name, author, caller, requested(Event(run_started=started), author), inherited
        )
        rollouts = self._rollouts(author, caller, name, started)
        for each, event in product((journal, *rollouts), then):
            each.add(copy(event))
        try:
            await self.workers.start(journal, span, rollouts)
        except Fenced:
            return await self.earlier(author)
        return name

    def _rollouts(
        self, author: Author, caller: Caller, parent: str, started: facts.RunStarted
    ) -> list[Journal]:
        journals = []
        for offset, name in enumerate(started.rollouts):
            event = Event(run_started=started)
            event.run_started.ClearField("rollouts")
            event.run_started.rollout_of, event.run_started.top_k = parent, 0
            if started.sampling.HasField("seed"):
                event.run_started.sampling.seed += offset
            if started.budget.max_tokens:
                event.run_started.budget.max_tokens = _share(started)
            journals.append(self.journals.begin(name, author, caller, event))
        return journals


def _pin(started: facts.RunStarted, versions: Mapping[str, int]) -> None:
    (started.corpus, started.corpus_version), *others = versions.items()
    started.ClearField("other_corpora")
    started.other_corpora.extend(facts.Snapshot(corpus=corpus, corpus_version=at) for corpus, at in others)


def _check_affordable(started: facts.RunStarted, then: Sequence[Event]) -> None:
    first = Event(run_started=started)
    first.run_started.budget.max_tokens = _share(started)
    if steps.next_step(fold([first, *then]), Renderer(started), now=0) == steps.Conclude(CUT_SHORT_COST):
        each = " for each rollout" if started.rollouts else ""
        raise InvalidArgument(f"`max_tokens` leaves {_share(started):,} tokens{each}, too few for one turn.")


def _share(started: facts.RunStarted) -> int:
    return max(started.budget.max_tokens // (len(started.rollouts) or 1), 1)
