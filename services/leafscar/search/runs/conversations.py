"""Links a follow-up to the earlier runs of its conversation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.corpus.scope import Scope
from leafscar.errors import Erased, FailedPrecondition, InvalidArgument, NotFound, PermissionDenied
from leafscar.governance.access.permissions import Caller, Permissions
from leafscar.harness.fold import fold
from leafscar.harness.preamble import Exchange, preamble
from leafscar.harness.state import Run, governing, version_of
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, rows
from leafscar.record import answers
from leafscar.search.retrieval.follow_ups import FollowUps
from leafscar.search.runs.delivery import Delivery
from leafscar.search.set_up import EXTERNAL
from leafscar.v1.run_facts_pb2 import (
    TOOL_SEARCH_CORPUS,
    AnswerRecorded,
    Conversation,
    ConversationRecalled,
    RunStarted,
)

MOST_RUNS = 200
"""The most runs in one conversation."""
MOST_RECALLED, RECALLED_CHARACTERS = 10, 2000
"""How many earlier questions a follow-up recalls, and how much of each."""
_DOCUMENTS_RECALLED = 3
_AFRESH = "To start a new conversation, leave `follows` out."

_OWN = """SELECT coalesce(conversation, name), state, erased, coalesce(fork_of, rollout_of) FROM runs
          WHERE (name, actor) = (%(run)s, %(actor)s)
          AND %(user)s = CASE WHEN user_id IS NULL THEN '' ELSE (SELECT name FROM users WHERE id = user_id) END"""
_TURNS = """SELECT name, follows, state <> 'running' AND erased IS NULL FROM runs
            WHERE (name = %(first)s OR conversation = %(first)s) AND num_nonnulls(fork_of, rollout_of, repeats) = 0
            ORDER BY created, name"""


class Past(NamedTuple):
    """A conversation, as a follow-up finds it."""

    link: Conversation
    followed: Run
    thread: Sequence[str]
    """The latest runs that lead to the followed one, and that run, oldest first."""
    until: float = math.inf
    """Answers that were recorded later, in microseconds since 1970, were not known then."""


@dataclass(frozen=True)
class Conversations:
    ledger: Ledger
    permissions: Permissions
    delivery: Delivery
    follow_ups: FollowUps

    async def before(self, caller: Caller, name: str) -> Past:
        """Raises unless the caller may follow this run, and may still read all that its conversation was shown."""
        async with self.ledger.database.connection() as connection:
            first = await _first_run(connection, caller, name)
            turns = await rows(connection, _TURNS, {"first": first})
            if len(turns) >= MOST_RUNS:
                raise FailedPrecondition(
                    f"The conversation has {MOST_RUNS} runs, which is the most. {_AFRESH}"
                )
            follows = {run: earlier or [] for run, earlier, has_ended in turns if has_ended}
            followed = {run for earlier in follows.values() for run in earlier}
            heads = dict.fromkeys([name, *(run for run in follows if run not in followed)])
            runs = [fold(await self.ledger.history(connection, head)) for head in heads]
            rollouts = [
                fold(await self.ledger.history(connection, r)) for run in runs for r in run.started.rollouts
            ]
        link = Conversation(
            first=first,
            follows=heads,
            corpora=dict.fromkeys(corpus for run in runs for corpus in governing(run.started)),
            shown=sorted({version for run in (*runs, *rollouts) for version in run.quotable}),
        )
        try:
            on_all, _ = await self.permissions.standing(caller, *link.corpora)
            for run in runs:
                await self.delivery.check(on_all, run)
        except PermissionDenied as error:
            raise PermissionDenied(f"{name} cannot be followed. {error} {_AFRESH}", run=name) from None
        thread = [name]
        while len(thread) < MOST_RECALLED and follows.get(thread[0]):
            thread.insert(0, follows[thread[0]][0])
        return Past(link, runs[0], thread)

    async def as_found_by(self, run: Run) -> Past:
        """What a recorded follow-up found before it."""
        link = run.started.conversation
        thread = [link.follows[0]]
        async with self.ledger.database.connection() as connection:
            while len(thread) < MOST_RECALLED and (
                earlier := (
                    await self.ledger.event(connection, thread[0], 1)
                ).run_started.conversation.follows
            ):
                thread.insert(0, earlier[0])
            followed = fold(await self.ledger.history(connection, thread[-1]))
        return Past(link, followed, thread, run.start.time.ToMicroseconds())

    async def recall(self, past: Past, started: RunStarted, scope: Scope) -> ConversationRecalled:
        followed, question = past.followed, started.content.query
        async with self.ledger.database.connection() as connection:
            answer = await self._latest_answer(connection, followed.name, past)
            # A run may only have read round a passage.
            searched, earlier = followed, list(past.thread[:-1])
            while earlier and not any(call.tool == TOOL_SEARCH_CORPUS for call in searched.calls()):
                searched = fold(await self.ledger.history(connection, earlier.pop()))
            exchanges = (
                [await self._exchange(connection, run, past) for run in past.thread] if started.model else []
            )
        cited = {version_of(each.chunk) for each in answer.citations if each.chunk}
        recalled = await self.follow_ups.resolve(scope, question, searched, cited)
        questions = dict.fromkeys(
            [*followed.recalled.content.questions, followed.query[:RECALLED_CHARACTERS]]
        )
        recalled.content.questions.extend(list(questions)[-MOST_RECALLED:])
        if started.model:  # A token is about four characters, so this takes at most a quarter of the budget.
            recalled.content.preamble = preamble(exchanges, most_characters=started.budget.soft)
        if started.model or started.policy == EXTERNAL:
            recalled.ClearField("in_hand")
        return recalled

    async def _exchange(self, connection: Connection, name: str, past: Past) -> Exchange:
        run, answer = (
            fold(await self.ledger.history(connection, name)),
            await self._latest_answer(connection, name, past),
        )
        cited, results = {each.chunk for each in answer.citations}, run.results
        about = [chunk for chunk in results if chunk.id in cited] or results[:1]
        documents = list(dict.fromkeys(chunk.passage.document for chunk in about))[:_DOCUMENTS_RECALLED]
        return Exchange(run.query, answer.content.text, documents)

    async def _latest_answer(self, connection: Connection, run: str, past: Past) -> AnswerRecorded:
        recorded = await self.ledger.events(connection, answers.stream_of(run))
        recorded = [event for event in recorded if event.time.ToMicroseconds() <= past.until]
        return recorded[-1].answer_recorded if recorded else AnswerRecorded()


async def _first_run(connection: Connection, caller: Caller, name: str) -> str:
    asked = {"run": name, "actor": caller.actor, "user": caller.delegation.user if caller.delegation else ""}
    for first, state, erased, parent in await rows(connection, _OWN, asked):
        if erased:
            raise Erased(f"Text of {name} has been erased, so it cannot be followed. {_AFRESH}", run=name)
        if state == "running":
            raise FailedPrecondition(
                f"{name} has not ended. Wait for it, or close it, and then follow it.", run=name
            )
        if parent:
            raise InvalidArgument(
                f"{name} is a fork or a rollout of {parent}. Follow that run.", field="follows"
            )
        return str(first)
    raise NotFound(
        f"There is no run {name[:100]!r} to follow. It must be a run of the same caller, for the same user.",
        field="follows",
    )
