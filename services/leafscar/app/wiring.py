"""Puts one replica together. `leafscar serve`, the tests and the benchmarks all come through `service`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from leafscar.access.grants import Grants
from leafscar.access.identity import Identity
from leafscar.access.oidc import Oidc
from leafscar.access.permissions import Permissions
from leafscar.access.refusals import Refusals
from leafscar.access.sessions import Sessions
from leafscar.api import listener
from leafscar.api.access import AccessService
from leafscar.api.audit import AuditService
from leafscar.api.corpus import CorpusService
from leafscar.api.door import Rpc, by_path
from leafscar.api.gate import Gate
from leafscar.api.maintenance import MaintenanceService
from leafscar.api.retention import RetentionService
from leafscar.api.review import ReviewService
from leafscar.api.search import SearchService
from leafscar.app import custody, parts
from leafscar.app.chores import Chores, patrol_of
from leafscar.app.doctor import diagnose
from leafscar.app.health import Health
from leafscar.app.schema import check_schema
from leafscar.app.settings import Settings, reveal
from leafscar.app.watch import Watch
from leafscar.audit.export import Prover
from leafscar.audit.queries import Queries
from leafscar.audit.verify import Verifier
from leafscar.corpus.catalog import Catalog
from leafscar.corpus.documents import Documents
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.ingest import Ingester
from leafscar.harness.golden import check_rendering
from leafscar.ledger.database import Database
from leafscar.ledger.keys import Keyring
from leafscar.ledger.notary import Notary
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.maintenance.rebuild import Rebuilder
from leafscar.maintenance.recovery import Recovery
from leafscar.maintenance.reindex import Reindexer
from leafscar.models.embedders import Embedder
from leafscar.policies.base import Plan, Policy
from leafscar.policies.builtin import Builtin
from leafscar.policies.single_pass import SinglePass
from leafscar.retention.erasure import Eraser
from leafscar.retention.holds import Holds
from leafscar.retrieval.hybrid import Hybrid
from leafscar.retrieval.indexer import Indexer
from leafscar.retrieval.lexical import ANALYZERS, Lexical
from leafscar.retrieval.tools import Retriever
from leafscar.review.judgments import Reviews
from leafscar.runs.delivery import Delivery
from leafscar.runs.driver import Driver, Tools
from leafscar.runs.journal import Journals
from leafscar.runs.leases import Leases
from leafscar.runs.limits import Limits
from leafscar.runs.starter import Starter
from leafscar.runs.steering import Steering
from leafscar.runs.workers import Workers
from leafscar.telemetry import Telemetry
from leafscar.v1.common_pb2 import Budget, Sampling
from leafscar.v1.maintenance_pb2 import Check
from leafscar.web.port import Port, bound

_ERASURES_AT_ONCE = 4


@dataclass(frozen=True)
class Service:
    """A replica that is serving."""

    address: str
    ledger: Ledger
    notary: Notary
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
        notary = Notary(ledger, sealer, await asyncio.to_thread(custody.published, settings, keys))
        stamper = custody.stamper(settings, notary.published)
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
        gate = Gate(ledger, identity, permissions, refusals, notary, telemetry, starter.foresee)

        documents, eraser = Documents(ledger), Eraser(erasing_ledger, sealer, notary, indexer)
        rebuilder = Rebuilder(ledger, indexer, embedders)
        catalog = Catalog(ledger, embedder, ANALYZERS, settings.chunk_tokens, source)
        queries = Queries(ledger, sealer)
        verifier = Verifier(ledger, notary.published, settings.verify_processes)
        patrol = patrol_of(settings, verifier, notary)
        health = Health(ledger.database, notary.published, lexical, embedder.name)
        watch = Watch(health, notary, workers, telemetry, stamper, patrol.seconds)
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
                notary,
            ),
            SearchService(gate, starter, Steering(journals, workers), Delivery(ledger, permissions, workers)),
            AuditService(ledger, queries, documents, Prover(ledger, notary, stamper), verifier),
            ReviewService(Reviews(ledger, sealer)),
            RetentionService(eraser, Holds(ledger), documents, notary),
            AccessService(Grants(ledger, permissions), http_url, notary),
            MaintenanceService(
                partial(_diagnose, settings, watch),
                rebuilder,
                Recovery(ledger, notary, eraser, rebuilder, lexical),
                watch.report,
            ),
        ]
        front = listener.Listener(settings.listen, tls, servicers, gate, shared=shared)
        chores = Chores(
            settings, ledger, sealer, notary, indexer, workers, refusals, watch, front, stamper, patrol
        )
        # On the way out: hand the runs over, close the port, and last sign what is in the log.
        await stack.enter_async_context(chores.running())
        await stack.enter_async_context(front.open())
        if port:
            await _serve_http(stack, settings, by_path(servicers, gate), ledger, port, tls)
        stack.push_async_callback(workers.hand_over)
        yield Service(front.address, ledger, notary, permissions, starter, workers, hybrid, http_url)


async def _serve_http(
    stack: AsyncExitStack,
    settings: Settings,
    rpcs: Mapping[str, Rpc],
    ledger: Ledger,
    port: Port,
    tls: listener.Tls,
) -> None:
    """Its libraries take a second to load, which a replica without the port is spared."""
    from leafscar.console import Issuer, console
    from leafscar.web import app, server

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
