"""Puts one replica together. `leafscar serve`, the tests and the benchmarks all come through `service`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from leafscar.audit.export import Prover
from leafscar.audit.queries import Queries
from leafscar.audit.verification.verifier import Verifier
from leafscar.corpus.catalog import Catalog
from leafscar.corpus.documents import Documents
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.index.opensearch import ANALYZERS, Lexical
from leafscar.corpus.ingest.ingester import Ingester
from leafscar.corpus.reindex import Reindexer
from leafscar.corpus.vectors import Embedder
from leafscar.doors.gate import Gate
from leafscar.doors.grpc import listener
from leafscar.doors.http.port import Port, bound
from leafscar.doors.rpc import Rpc, by_path
from leafscar.doors.servicers.access import AccessService
from leafscar.doors.servicers.audit import AuditService
from leafscar.doors.servicers.corpus import CorpusService
from leafscar.doors.servicers.maintenance import MaintenanceService
from leafscar.doors.servicers.retention import RetentionService
from leafscar.doors.servicers.review import ReviewService
from leafscar.doors.servicers.search import SearchService
from leafscar.governance.access.grants import Grants
from leafscar.governance.access.identity import Identity
from leafscar.governance.access.oidc import Oidc
from leafscar.governance.access.permissions import Permissions
from leafscar.governance.access.refusals import Refusals
from leafscar.governance.access.sessions import Sessions
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.holds import Holds
from leafscar.governance.review.judgments import Reviews
from leafscar.harness.golden import check_rendering
from leafscar.ledger.checkpoints.checkpointer import Checkpointer
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres.database import Database
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.operations import checkpoints, parts
from leafscar.operations.background import BackgroundJobs, patrol_of
from leafscar.operations.health.doctor import diagnose
from leafscar.operations.health.monitor import Watch
from leafscar.operations.health.state import Health
from leafscar.operations.repairs.rebuild import Rebuilder
from leafscar.operations.repairs.recovery import Recovery
from leafscar.operations.schema import check_schema
from leafscar.operations.settings import Settings, reveal
from leafscar.operations.telemetry import Telemetry
from leafscar.search.policies.base import Plan, Policy
from leafscar.search.policies.builtin import Builtin
from leafscar.search.policies.single_pass import SinglePass
from leafscar.search.retrieval.hybrid import Hybrid
from leafscar.search.retrieval.tools import Retriever
from leafscar.search.runs.delivery import Delivery
from leafscar.search.runs.driver import Driver, Tools
from leafscar.search.runs.journal import Journals
from leafscar.search.runs.leases import Leases
from leafscar.search.runs.limits import Limits
from leafscar.search.runs.starter import Starter
from leafscar.search.runs.steering import Steering
from leafscar.search.runs.workers import Workers
from leafscar.v1.common_pb2 import Budget, Sampling
from leafscar.v1.maintenance_pb2 import Check

_ERASURES_AT_ONCE = 4


@dataclass(frozen=True)
class Service:
    """A replica that is serving."""

    address: str
    ledger: Ledger
    checkpointer: Checkpointer
    permissions: Permissions
    starter: Starter
    workers: Workers
    hybrid: Hybrid
    http_url: str = ""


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
    wording, keys = parts.wording_of(settings), Keyring(settings.key_file, settings.key_grace_seconds)
    async with AsyncExitStack() as stack:
        telemetry = Telemetry(metrics_listen=settings.metrics_listen, capture_text=settings.capture_text)
        stack.callback(telemetry.close)
        ledger = Ledger(
            await _database(stack, settings, reveal(settings.database_url), settings.database_connections),
            keys,
        )
        erasure_url = reveal(settings.erasure_database_url or settings.database_url)
        erasing_ledger = Ledger(
            await _database(stack, settings, erasure_url, _ERASURES_AT_ONCE, kept_open=0), keys
        )
        if embedder is None:
            embedder = await asyncio.to_thread(parts.embedder, settings)
            stack.push_async_callback(embedder.close)
        if reranker := await asyncio.to_thread(parts.reranker, settings):
            stack.push_async_callback(reranker.close)
        opensearch = parts.opensearch(settings)
        stack.push_async_callback(opensearch.close)

        sealer = Sealer(ledger)
        checkpointer = Checkpointer(
            ledger, sealer, await asyncio.to_thread(checkpoints.published, settings, keys)
        )
        stamper = checkpoints.stamper(settings, checkpointer.published)
        permissions = Permissions(ledger)
        identity = Identity(ledger, permissions, reveal(settings.admin_token), _oidc(stack, settings))
        refusals = Refusals(ledger, settings.refusal_interval_seconds)

        lexical = Lexical(opensearch, settings.opensearch_replicas)
        indexer = Indexer(ledger.database, lexical)
        source = "" if settings.embedder_url else settings.embedder
        embedders = Embedders(ledger, embedder, source, load=partial(parts.earlier_embedder, settings))
        stack.push_async_callback(embedders.close)
        hybrid = Hybrid(ledger, lexical, indexer, embedders, reranker, telemetry)
        policies = {**_policies(stack, settings), **(policies or {})}
        tools = tools or Retriever(hybrid, settings.grep_seconds)
        limits, journals = _limits(settings), Journals(ledger, telemetry, on_commit=sealer.expect)
        driver = Driver(ledger, permissions, policies, tools, limits, telemetry)
        workers = Workers(driver, journals, Leases(ledger.database, limits))
        default_policy = "context-1" if "context-1" in policies else "builtin"
        starter = Starter(
            journals,
            workers,
            permissions,
            policies,
            limits,
            tools.reranker,
            hybrid.expect,
            wording,
            default_policy,
        )
        gate = Gate(ledger, identity, permissions, refusals, checkpointer, telemetry, starter.foresee)

        documents, eraser = Documents(ledger), Eraser(erasing_ledger, sealer, checkpointer, indexer)
        rebuilder = Rebuilder(ledger, indexer, embedders)
        catalog = Catalog(ledger, embedder, ANALYZERS, settings.chunk_tokens, source)
        queries = Queries(ledger, sealer)
        verifier = Verifier(ledger, checkpointer.published, settings.verify_processes)
        patrol = patrol_of(settings, verifier, checkpointer)
        health = Health(ledger.database, checkpointer.published, lexical, embedder.name)
        watch = Watch(health, checkpointer, workers, telemetry, stamper, patrol.seconds)
        tls = listener.Tls(settings.tls_cert_file, settings.tls_key_file, settings.tls_client_ca_file)
        port, shared = None, settings.processes > 1
        if settings.http_listen:
            port = stack.enter_context(
                bound(settings.http_listen, settings.http_url, tls=bool(tls.cert_file), shared=shared)
            )
        http_url = port.url if port else ""
        servicers = [
            CorpusService(
                catalog,
                documents,
                Ingester(ledger, embedders, indexer.reach),
                permissions,
                Reindexer(ledger, catalog, embedders, indexer),
                checkpointer,
            ),
            SearchService(gate, starter, Steering(journals, workers), Delivery(ledger, permissions, workers)),
            AuditService(ledger, queries, documents, Prover(ledger, checkpointer, stamper), verifier),
            ReviewService(Reviews(ledger, sealer)),
            RetentionService(eraser, Holds(ledger), documents, checkpointer),
            AccessService(Grants(ledger, permissions), http_url, checkpointer),
            MaintenanceService(
                partial(_diagnose, settings, watch),
                rebuilder,
                Recovery(ledger, checkpointer, eraser, rebuilder, lexical),
                watch.report,
            ),
        ]
        front = listener.Listener(settings.listen, tls, servicers, gate, shared=shared)
        jobs = BackgroundJobs(
            settings, ledger, sealer, checkpointer, indexer, workers, refusals, watch, front, stamper, patrol
        )
        # On the way out: hand the runs over, close the port, and last sign what is in the log.
        await stack.enter_async_context(jobs.running())
        await stack.enter_async_context(front.open())
        if port:
            await _serve_http(stack, settings, by_path(servicers, gate), ledger, port, tls)
        stack.push_async_callback(workers.hand_over)
        yield Service(front.address, ledger, checkpointer, permissions, starter, workers, hybrid, http_url)


async def _serve_http(
    stack: AsyncExitStack,
    settings: Settings,
    rpcs: Mapping[str, Rpc],
    ledger: Ledger,
    port: Port,
    tls: listener.Tls,
) -> None:
    """Its libraries take a second to load, which a replica without the port is spared."""
    from leafscar.doors.console import Issuer, console
    from leafscar.doors.http import app, server

    issuer = None
    if settings.oidc_issuer and settings.oidc_client_id:
        ids = Oidc(
            settings.oidc_issuer,
            settings.oidc_client_id,
            settings.oidc_groups_claim,
            settings.oidc_name_claim,
        )
        stack.push_async_callback(ids.close)
        secret = reveal(settings.oidc_client_secret)
        issuer = Issuer(settings.oidc_issuer, settings.oidc_client_id, secret, settings.oidc_scopes, ids)
    pages = console(rpcs, Sessions(ledger), port.url, issuer)
    await stack.enter_async_context(
        server.serving(app.application(rpcs, pages, port.url, settings.oidc_issuer), port, tls)
    )


async def _diagnose(settings: Settings, watch: Watch) -> list[Check]:
    return [*await diagnose(settings), *watch.own_troubles()]


async def _database(
    stack: AsyncExitStack, settings: Settings, url: str, connections: int, kept_open: int = 4
) -> Database:
    database = Database(
        url, connections, kept_open=kept_open, keeps_sessions=settings.database_keeps_sessions
    )
    await check_schema(database)
    await database.check_durable()
    await database.open()
    stack.push_async_callback(database.close)
    return database


def _oidc(stack: AsyncExitStack, settings: Settings) -> Oidc | None:
    if not (settings.oidc_issuer and settings.oidc_audience):
        return None
    oidc = Oidc(
        settings.oidc_issuer, settings.oidc_audience, settings.oidc_groups_claim, settings.oidc_name_claim
    )
    stack.push_async_callback(oidc.close)
    return oidc


def _policies(stack: AsyncExitStack, settings: Settings) -> dict[str, Policy | Plan]:
    policies: dict[str, Policy | Plan] = {"builtin": Builtin(), "single-pass": SinglePass()}
    for name, endpoint in parts.endpoints(settings).items():
        stack.push_async_callback(endpoint.close)
        policies[name] = parts.policy(settings, name, endpoint)
    return policies


def _limits(settings: Settings) -> Limits:
    return Limits(
        budget=Budget(
            soft=settings.budget_soft,
            reject=settings.budget_reject,
            window=settings.budget_window,
            max_turns=settings.max_turns,
            max_seconds=settings.max_seconds,
            max_tokens=settings.max_tokens,
        ),
        sampling=Sampling(temperature=settings.temperature, top_p=settings.top_p),
        max_runs=settings.max_runs,
        max_queued=settings.max_queued,
        max_runs_per_caller=settings.max_runs_per_caller,
        lease_seconds=settings.lease_seconds,
        max_takeovers=settings.max_takeovers,
        model_attempts=settings.model_attempts,
        tool_attempts=settings.tool_attempts,
        retry_seconds=settings.retry_seconds,
    )
