"""The client for code with no event loop. Threads may share one."""

import copy
import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

import grpc

from leafscar.client.channels import BlockingChannel, NeverSuspending
from leafscar.client.deadline import Deadline
from leafscar.client.open_run import AsyncOpenRun
from leafscar.client.operations import Operations
from leafscar.client.runtime import BlockingRuntime, finish
from leafscar.client.target import Credentials, Target
from leafscar.client.values import several
from leafscar.v1 import (
    access_pb2_grpc,
    audit_pb2_grpc,
    backtest_pb2_grpc,
    corpus_pb2_grpc,
    maintenance_pb2_grpc,
    retention_pb2_grpc,
    review_pb2_grpc,
    search_pb2_grpc,
)

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """A coroutine method of `self._inner` as a plain one, with its signature and its docstring."""

    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inner, *args, **kwargs))

    return run


class OpenRun:
    """The blocking version of `AsyncOpenRun`."""

    def __init__(self, inner: AsyncOpenRun) -> None:
        self._inner, self.name = inner, inner.name

    call = _blocking(AsyncOpenRun.call)
    search = _blocking(AsyncOpenRun.search)
    grep = _blocking(AsyncOpenRun.grep)
    read = _blocking(AsyncOpenRun.read)
    prune = _blocking(AsyncOpenRun.prune)
    close = _blocking(AsyncOpenRun.close)


def _opening(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncOpenRun]],
) -> Callable[Concatenate[Any, P], OpenRun]:
    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> OpenRun:
        return OpenRun(finish(method(self._inner, *args, **kwargs)))

    return run


class Client:
    """Reaches `address`, or else LEAFSCAR_ADDRESS, or else the local stack.

        with Client("search.example.com:443", token=api_key) as client:
            run = client.search("contracts", "liability cap")

    `patience` is how many seconds of outage a call rides out. Each call takes a `timeout` in seconds, for
    all its attempts together. The attributes are the generated stubs of all the services; they send the
    credentials and raise `leafscar.errors`, and make one attempt.
    """

    def __init__(
        self, address: str | None = None, *, patience: float = 20, **credentials: Unpack[Credentials]
    ) -> None:
        self._runtime = BlockingRuntime(patience)
        self._connect(BlockingChannel(Target.find(address, credentials)))

    def on_behalf_of(self, user: str, groups: Iterable[str] = ()) -> Self:
        """A client for one user of your app, on the same connection. It needs the delegate role.

            run = client.on_behalf_of("ines@example.com", groups=["legal"]).search("contracts", "liability cap")

        Only the user's groups decide which documents exist, and only the same user gets the run again.
        """
        other = copy.copy(self)
        other._connect(self._channel.for_user(user, several(groups)))
        return other

    def _connect(self, ours: BlockingChannel) -> None:
        self._channel, self._inner = ours, Operations(NeverSuspending(ours), self._runtime)
        channel = cast(grpc.Channel, ours)
        self.corpus_service = corpus_pb2_grpc.CorpusServiceStub(channel)
        self.search_service = search_pb2_grpc.SearchServiceStub(channel)
        self.audit = audit_pb2_grpc.AuditServiceStub(channel)
        self.review = review_pb2_grpc.ReviewServiceStub(channel)
        self.backtests = backtest_pb2_grpc.BacktestServiceStub(channel)
        self.retention = retention_pb2_grpc.RetentionServiceStub(channel)
        self.access = access_pb2_grpc.AccessServiceStub(channel)
        self.maintenance = maintenance_pb2_grpc.MaintenanceServiceStub(channel)

    search = _blocking(Operations.search)
    watch = _blocking(Operations.watch)
    fork = _blocking(Operations.fork)
    get_run = _blocking(Operations.get_run)
    cancel = _blocking(Operations.cancel)
    open_run = _opening(Operations.open_run)
    record_answer = _blocking(Operations.record_answer)
    record_feedback = _blocking(Operations.record_feedback)
    ingest = _blocking(Operations.ingest)
    reindex = _blocking(Operations.reindex)
    corpora = _blocking(Operations.corpora)
    get_corpus = _blocking(Operations.get_corpus)
    glossary = _blocking(Operations.glossary)
    set_glossary = _blocking(Operations.set_glossary)
    delete_corpus = _blocking(Operations.delete_corpus)
    documents = _blocking(Operations.documents)
    get_document = _blocking(Operations.get_document)
    delete_documents = _blocking(Operations.delete_documents)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def pages(method: Callable[..., T], request: Any, *, timeout: float | None = None) -> Iterator[T]:
    """Each page of a listing, as in `pages(client.audit.ListRuns, ListRunsRequest(corpus="contracts"))`."""
    request, deadline = copy.deepcopy(request), Deadline(timeout)
    while True:
        page: Any = method(request) if timeout is None else method(request, timeout=deadline.left())
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
