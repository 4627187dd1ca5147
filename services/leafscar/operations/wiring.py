"""Puts one replica together, a room at a time. The server, the tests and the benchmarks all call `service`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Protocol, TypeVar

from leafscar.audit.verification.background import BackgroundVerifier
from leafscar.audit.verification.verifier import Verifier
from leafscar.corpus.catalog import Catalog
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.index.opensearch import ANALYZERS, Indexes
from leafscar.corpus.vectors import Embedder
from leafscar.doors.bodies import Bodies
from leafscar.doors.gate import Gate
from leafscar.doors.grpc.listener import Listener, Tls
from leafscar.doors.http.port import Port, bound
from leafscar.doors.rpc import Rpc, by_path
from leafscar.doors.servicers.access import AccessService
from leafscar.doors.servicers.audit import AuditService
from leafscar.doors.servicers.backtest import BacktestService
from leafscar.doors.servicers.corpus import CorpusService
from leafscar.doors.servicers.maintenance import MaintenanceService
from leafscar.doors.servicers.retention import RetentionService
from leafscar.doors.servicers.review import ReviewService
from leafscar.doors.servicers.search import SearchService
from leafscar.governance.access.identity import Identity
from leafscar.governance.access.oidc import Oidc
from leafscar.governance.access.permissions import Permissions
from leafscar.governance.access.refusals import Refusals
from leafscar.governance.access.sessions import Sessions
from leafscar.governance.retention.erasure import Eraser
from leafscar.harness.golden import check_rendering
from leafscar.ledger import Keyring, Ledger
from leafscar.ledger.archive.location import Location
from leafscar.ledger.postgres import Database
from leafscar.operations import archiving, checkpoints, clients
from leafscar.operations.archiving import Archiver
from leafscar.operations.background import BackgroundJobs
from leafscar.operations.container import Container
from leafscar.operations.health.doctor import diagnose, explain_token
from leafscar.operations.health.monitor import Monitor
from leafscar.operations.health.state import Health
from leafscar.operations.purge import Purger
from leafscar.operations.repairs.rebuild import Rebuilder
from leafscar.operations.repairs.recovery import Recovery
from leafscar.operations.schema import check_schema
from leafscar.operations.settings import Settings, reveal
from leafscar.operations.telemetry import Telemetry
from leafscar.operations.turns import Pace
from leafscar.search.policies.base import Plan, Policies, Policy
from leafscar.search.policies.builtin import Builtin
from leafscar.search.policies.single_pass import SinglePass
from leafscar.search.prefetch import Prefetcher
from leafscar.search.retrieval.hybrid import Hybrid
from leafscar.search.retrieval.tools import Retriever
from leafscar.search.runs.driver import Driver
from leafscar.search.runs.limits import Limits
from leafscar.search.runs.workers import Workers
from leafscar.search.set_up import SetUp, SetUps, Tools
from leafscar.v1.common_pb2 import Budget, Sampling
from leafscar.v1.maintenance_pb2 import Check

T = TypeVar("T", bound="_Closable")

_ERASURES_AT_ONCE = 4


class _Closable(Protocol):
    def close(self) -> Awaitable[object]: ...


@dataclass(frozen=True)
class Service:
    """A replica that is serving."""

    address: str
    http_url: str
    parts: Container


@asynccontextmanager
async def service(
    settings: Settings,
    *,
    policies: Mapping[str, Policy | Plan] | None = None,
    embedder: Embedder | None = None,
    tools: Tools | None = None,
) -> AsyncIterator[Service]:
    """Serves until the block ends, then hands its runs over. `policies` come on top of the usual ones."""
    check_rendering()
    async with AsyncExitStack() as stack:
        parts = await _ledger(stack, settings)
        await _corpus(stack, settings, parts, embedder)
        await _governance_and_audit(stack, settings, parts)
        await _search(stack, settings, parts, policies or {}, tools)
        parts.make(Monitor, verify_seconds=settings.verify_seconds)
        yield await _doors(stack, settings, parts)


async def _ledger(stack: AsyncExitStack, settings: Settings) -> Container:
    keys = Keyring(settings.key_file, settings.key_grace_seconds)
    telemetry = Telemetry(
        metrics_listen=settings.metrics_listen,
        capture_text=settings.capture_text,
        providers=clients.providers(settings),
    )
    stack.callback(telemetry.close)
    archive = archiving.location(settings, keys)
    database = await _database(
        stack, settings, reveal(settings.database_url), settings.database_connections, archive
    )
    published = await asyncio.to_thread(checkpoints.published, settings, keys)
    return Container(settings, telemetry, keys, database, published, checkpoints.stamper(settings, published))


async def _corpus(
    stack: AsyncExitStack, settings: Settings, parts: Container, embedder: Embedder | None
) -> None:
    embedder = embedder or _closing(stack, await asyncio.to_thread(clients.embedder, settings))
    source = clients.embedder_source(settings)
    candidate, load = None, partial(clients.earlier_embedder, settings)
    if "embedder" in (settings.candidate or ()):
        candidate = _closing(stack, await asyncio.to_thread(clients.embedder, settings.of_candidate()))
    _closing(stack, parts.make(Embedders, present=embedder, source=source, load=load, candidate=candidate))
    parts.make(
        Indexes,
        client=_closing(stack, clients.opensearch(settings)),
        replicas=settings.opensearch_replicas,
        shards=settings.opensearch_shards,
    )
    parts.make(
        Catalog,
        embedder=embedder,
        analyzers=ANALYZERS,
        chunk_tokens=settings.chunk_tokens,
        embedder_source=source,
    )
    parts.make(Health, embedder=embedder.name)


async def _governance_and_audit(stack: AsyncExitStack, settings: Settings, parts: Container) -> None:
    parts.make(Refusals, interval_seconds=settings.refusal_interval_seconds)
    erasure_url = reveal(settings.erasure_database_url or settings.database_url)
    erasing = await _database(
        stack, settings, erasure_url, _ERASURES_AT_ONCE, parts[Database].archive, kept_open=0
    )
    parts.make(Eraser, ledger=(ledger := Ledger(erasing, parts[Keyring])))
    parts.make(Archiver, ledger=ledger)
    parts.make(Purger, ledger=ledger, seconds=settings.purge_seconds)
    parts.make(Verifier, processes=settings.verify_processes)
    parts.make(
        BackgroundVerifier,
        seconds=settings.verify_seconds,
        old_per_second=settings.verify_old_per_second,
        whole_seconds=settings.verify_whole_hours * 3600,
    )


async def _search(
    stack: AsyncExitStack,
    settings: Settings,
    parts: Container,
    more: Mapping[str, Policy | Plan],
    tools: Tools | None,
) -> None:
    if reranker := await asyncio.to_thread(clients.reranker, settings):
        _closing(stack, reranker)
    parts.make(Hybrid, reranker=reranker)
    retriever = parts.make(
        Retriever, reranker=reranker.name if reranker else "", grep_seconds=settings.grep_seconds
    )
    policies = parts.make(Policies, by_name=_policies(stack, settings, more))
    present = SetUp(
        policies,
        clients.wording_of(settings),
        tools or retriever,
        parts[Embedders].present.name,
        clients.embedder_source(settings),
    )
    candidate = await _candidate(stack, settings, parts, more) if settings.candidate else None
    set_ups = parts.make(SetUps, present=present, candidate=candidate)
    limits = parts.make(
        Limits,
        budget=Budget(
            soft=settings.budget_soft,
            reject=settings.budget_reject,
            window=settings.budget_window,
            **settings.model_dump(include={"max_turns", "max_seconds", "max_tokens"}),
        ),
        sampling=Sampling(temperature=settings.temperature, top_p=settings.top_p),
        **settings.model_dump(include={field.name for field in fields(Limits)}),
    )
    driver = partial(Driver, parts[Ledger], parts[Permissions], set_ups, limits, parts[Telemetry], Pace())
    parts.make(Workers, driver=driver)


def _policies(
    stack: AsyncExitStack, settings: Settings, more: Mapping[str, Policy | Plan]
) -> dict[str, Policy | Plan]:
    by_name: dict[str, Policy | Plan] = {"builtin": Builtin(), "single-pass": SinglePass()}
    for name, endpoint in clients.endpoints(settings).items():
        by_name[name] = clients.policy(settings, name, _closing(stack, endpoint))
    return {**by_name, **more}


async def _candidate(
    stack: AsyncExitStack, present: Settings, parts: Container, more: Mapping[str, Policy | Plan]
) -> SetUp:
    settings, own = present.of_candidate(), present.candidate or {}
    retriever, embedders = parts[Retriever], parts[Embedders]
    if "reranker" in own:
        if reranker := await asyncio.to_thread(clients.reranker, settings):
            _closing(stack, reranker)
        hybrid = replace(retriever.hybrid, reranker=reranker)
        retriever = replace(retriever, hybrid=hybrid, reranker=reranker.name if reranker else "")
    return SetUp(
        Policies(_policies(stack, settings, more)),
        clients.wording_of(settings),
        retriever,
        (embedders.candidate or embedders.present).name,
        clients.embedder_source(settings),
        own_policy="context-1" if "model_url" in own else "chat" if "chat_url" in own else "",
    )


async def _doors(stack: AsyncExitStack, settings: Settings, parts: Container) -> Service:
    tls = Tls(settings.tls_cert_file, settings.tls_key_file, settings.tls_client_ca_file)
    port, shared = None, settings.processes > 1
    if settings.http_listen:
        port = stack.enter_context(
            bound(settings.http_listen, settings.http_url, tls=bool(tls.cert_file), shared=shared)
        )
        settings = settings.model_copy(update={"http_url": port.url})
    http_url, monitor, oidc = port.url if port else "", parts[Monitor], _oidc(stack, settings, parts)
    parts.make(Identity, admin_token=reveal(settings.admin_token), oidc=oidc)
    _closing(stack, parts[Bodies])
    gate = parts.make(Gate, prefetch=parts[Prefetcher].begin)
    servicers = [
        *(
            parts[kind]
            for kind in (
                CorpusService,
                SearchService,
                AuditService,
                ReviewService,
                RetentionService,
                BacktestService,
            )
        ),
        parts.make(AccessService, console_url=http_url),
        MaintenanceService(
            partial(_diagnose, settings, monitor),
            partial(explain_token, settings),
            parts[Rebuilder].rebuild,
            parts[Recovery].recover,
            monitor.report,
            parts[Archiver].on_request,
            parts[Purger].purge_archive_again,
        ),
    ]
    listener = Listener(settings.listen, tls, servicers, gate, shared=shared)
    # On the way out: hand the runs over, close the port, and last sign what is in the log.
    await stack.enter_async_context(parts[BackgroundJobs].running(listener))
    await stack.enter_async_context(listener.open())
    if port:
        await _serve_http(stack, settings, parts, by_path(servicers, gate), port, tls, oidc, listener)
    stack.push_async_callback(parts[Workers].hand_over)
    return Service(listener.address, http_url, parts)


async def _serve_http(
    stack: AsyncExitStack,
    settings: Settings,
    parts: Container,
    rpcs: Mapping[str, Rpc],
    port: Port,
    tls: Tls,
    oidc: Oidc | None,
    listener: Listener,
) -> None:
    """The HTTP libraries take a second to import, so only a replica with an HTTP port imports them."""
    from leafscar.doors.console import Intake, Issuer, console
    from leafscar.doors.http import app, mcp, server

    issuer = authorization = None
    if oidc:
        usual = oidc.rules.resource_scopes(port.url + mcp.PATH, settings.oidc_scopes)
        authorization = mcp.Authorization(oidc.rules.issuer, (settings.oidc_mcp_scopes or usual).split())
    if oidc and (client_id := settings.oidc_client_id):
        secret = reveal(settings.oidc_client_secret)
        issuer = Issuer(client_id, secret, settings.oidc_scopes, oidc.for_sign_in(client_id))
    intake = Intake(settings.intake_url, settings.intake_ca_file) if settings.intake_url else None
    pages = console(rpcs, parts[Sessions], parts[Keyring], port.url, issuer, intake)
    routes = app.application(rpcs, pages, port.url, authorization, lambda: listener.ready)
    await stack.enter_async_context(server.serving(routes, port, tls))


async def _diagnose(settings: Settings, monitor: Monitor) -> list[Check]:
    return [*await diagnose(settings), *monitor.own_failures()]


async def _database(
    stack: AsyncExitStack,
    settings: Settings,
    url: str,
    connections: int,
    archive: Location | None,
    kept_open: int = 4,
) -> Database:
    database = Database(
        url,
        connections,
        kept_open=kept_open,
        keeps_sessions=settings.database_keeps_sessions,
        archive=archive,
    )
    await check_schema(database)
    await database.check_durable()
    await database.open()
    return _closing(stack, database)


def _oidc(stack: AsyncExitStack, settings: Settings, parts: Container) -> Oidc | None:
    if not settings.oidc_issuer:
        return None
    oidc = clients.oidc(settings, parts[Ledger])
    stack.push_async_callback(oidc.keys.aclose)
    return oidc


def _closing(stack: AsyncExitStack, part: T) -> T:
    stack.push_async_callback(part.close)
    return part
