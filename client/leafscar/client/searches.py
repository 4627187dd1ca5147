"""The operations on runs."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any

from leafscar.client.deadline import Deadline, timed_out
from leafscar.client.filters import Filters, as_messages
from leafscar.client.open_run import AsyncOpenRun
from leafscar.client.runtime import Runtime
from leafscar.client.values import (
    Citations,
    Corpora,
    as_corpora,
    as_labels,
    as_quotes,
    as_rating,
    as_time,
    new_id,
    several,
)
from leafscar.errors import DeadlineExceeded, Unavailable
from leafscar.v1 import search_pb2
from leafscar.v1.common_pb2 import Budget, RunState, Sampling
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run

if TYPE_CHECKING:
    from leafscar.v1.search_pb2_grpc import SearchServiceAsyncStub

OnEvent = Callable[[Event], None] | None


class SearchOperations:
    _runtime: Runtime
    search_service: "SearchServiceAsyncStub"

    async def search(
        self,
        corpus: Corpora,
        query: str,
        *,
        follows: str | None = None,
        policy: str = "",
        filters: Filters | None = None,
        top_k: int = 0,
        per_document: bool = False,
        rollouts: int = 0,
        rescue: bool = False,
        allow_degraded: bool = False,
        seed: int | None = None,
        budget: Budget | None = None,
        sampling: Sampling | None = None,
        labels: Mapping[str, str] | None = None,
        purpose: str = "",
        as_of: date | None = None,
        request_id: str = "",
        on_event: OnEvent = None,
        timeout: float | None = None,
    ) -> Run:
        """Runs a search to its end, and passes each event to `on_event` once, as it is committed.

            run = client.search("contracts", "liability cap", filters={"year": {">=": 2020}}, top_k=5)
            more = client.search(["contracts", "policies"], "Does it meet our policy?", follows=run.name)

        The run outlives a lost connection, which is made again. Raises `RunFailed` or `RunCancelled`,
        whose `run` is the run's name, where it does not complete. It also outlives a `timeout`.
        `labels` and `purpose` are for the record. `as_of` searches the corpus as it stood then.
        `per_document` gives only the best passage of each document.
        """
        first, *others = as_corpora(corpus)
        request = search_pb2.SearchRequest(
            corpus=first,
            other_corpora=others,
            follows=follows or "",
            query=query,
            policy=policy,
            request_id=request_id or new_id(),
            filters=as_messages(filters),
            top_k=top_k,
            per_document=per_document,
            budget=budget,
            sampling=sampling,
            rollouts=rollouts,
            allow_degraded=allow_degraded,
            rescue=rescue,
            results_only=on_event is None,
            labels=as_labels(labels),
            purpose=purpose,
            as_of=as_time(as_of),
        )
        if seed is not None:
            request.sampling.seed = seed
        if policy == "single-pass" and on_event is None and timeout is None:
            # One reply is quicker than a stream. If it fails, the stream below retries with the same request id.
            with suppress(Unavailable):
                return (await self.search_service.RunSearch(request)).run
        return await self._follow(self.search_service.Search, request, on_event, timeout)

    async def watch(
        self, run: str, *, after_seq: int = 0, on_event: OnEvent = None, timeout: float | None = None
    ) -> Run:
        """Follows a run to its end, from the event after `after_seq`."""
        request = search_pb2.WatchRunRequest(run=run, after_seq=after_seq)
        return await self._follow(self.search_service.WatchRun, request, on_event, timeout)

    async def fork(
        self,
        run: str,
        restore: Iterable[str] = (),
        *,
        turn: int = 0,
        latest: bool = False,
        request_id: str = "",
        on_event: OnEvent = None,
        timeout: float | None = None,
    ) -> Run:
        """Continues a run from `turn` as a new run, with the prunes of the chunks in `restore` undone.

        It searches the corpus as the run did or, with `latest`, as it is now.
        """
        request = search_pb2.ForkRunRequest(
            run=run, turn=turn, latest=latest, restore=several(restore), request_id=request_id or new_id()
        )
        return await self._follow(self.search_service.ForkRun, request, on_event, timeout)

    async def get_run(self, run: str, *, timeout: float | None = None) -> Run:
        request = search_pb2.GetRunRequest(run=run)
        return (await self._runtime.call(self.search_service.GetRun, request, Deadline(timeout))).run

    async def cancel(self, run: str, *, timeout: float | None = None) -> RunState.ValueType:
        """Returns the state that the run ended in, which is not `CANCELLED` if it had ended before."""
        request = search_pb2.CancelRunRequest(run=run)
        return (await self._runtime.call(self.search_service.CancelRun, request, Deadline(timeout))).state

    async def open_run(
        self,
        corpus: Corpora,
        query: str,
        *,
        follows: str | None = None,
        filters: Filters | None = None,
        rescue: bool = False,
        allow_degraded: bool = False,
        budget: Budget | None = None,
        labels: Mapping[str, str] | None = None,
        purpose: str = "",
        as_of: date | None = None,
        request_id: str = "",
        timeout: float | None = None,
    ) -> AsyncOpenRun:
        """Starts a run that you drive. The same `request_id` gives the same run back, after a crash."""
        first, *others = as_corpora(corpus)
        request = search_pb2.OpenRunRequest(
            corpus=first,
            other_corpora=others,
            follows=follows or "",
            query=query,
            request_id=request_id or new_id(),
            filters=as_messages(filters),
            budget=budget,
            allow_degraded=allow_degraded,
            rescue=rescue,
            labels=as_labels(labels),
            purpose=purpose,
            as_of=as_time(as_of),
        )
        opened = await self._runtime.call(self.search_service.OpenRun, request, Deadline(timeout))
        return AsyncOpenRun(self._runtime, self.search_service, opened.run.name)

    async def record_answer(
        self,
        run: str,
        text: str,
        citations: Citations = (),
        *,
        model: str = "",
        prompt: str = "",
        timeout: float | None = None,
    ) -> search_pb2.Answer:
        """Puts on record what your app told its user, and returns each citation's verdict and the unsupported figures.

            answer = client.record_answer(run.name, "The cap is €12 million.", {"4_0": "at €12 million"})

        A citation is a chunk id, or a pair of one and a quote. It may be of an earlier run of the conversation.
        `model` and `prompt` say what wrote the text. The same answer is recorded only once.
        """
        request = search_pb2.RecordAnswerRequest(
            run=run, text=text, citations=as_quotes(citations), model=model, prompt=prompt
        )
        return (await self._runtime.call(self.search_service.RecordAnswer, request, Deadline(timeout))).answer

    async def record_feedback(
        self, run: str, rating: str, comment: str = "", *, answer: int = 0, timeout: float | None = None
    ) -> search_pb2.Feedback:
        """Puts on record that the user rated a run's latest answer, or the one with this number, "up" or "down"."""
        request = search_pb2.RecordFeedbackRequest(
            run=run, rating=as_rating(rating), comment=comment, answer=answer, request_id=new_id()
        )
        return (
            await self._runtime.call(self.search_service.RecordFeedback, request, Deadline(timeout))
        ).feedback

    async def _follow(
        self,
        method: Callable[..., AsyncIterable[Any]],
        request: Any,
        on_event: OnEvent,
        timeout: float | None,
    ) -> Run:
        seen, name, deadline = 0, "", Deadline(timeout)

        async def attempt() -> Run:
            nonlocal seen, name
            run: Run | None = None
            async for update in method(request, timeout=deadline.left()):
                self._runtime.heard()
                if update.HasField("run"):
                    run = update.run
                elif update.event.seq > seen:
                    seen, name = update.event.seq, update.event.stream
                    if on_event:
                        on_event(update.event)
            if run is None:
                raise Unavailable("The service ended the stream before the run did. Try again.")
            return run

        try:
            return await self._runtime.retry(attempt, deadline)
        except DeadlineExceeded as error:
            if not name:
                raise
            raise timed_out(f"{name} goes on: watch it, or cancel it.", run=name) from error
        except Unavailable as error:
            if not name:
                raise
            raise type(error)(f"{error} {name} is on record: watch it, or cancel it.", run=name) from error
