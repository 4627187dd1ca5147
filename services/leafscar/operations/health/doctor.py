"""Checks each of the service's dependencies, on connections of its own, and says how to fix what fails."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import psycopg
from opensearchpy import exceptions as opensearch_errors
from yarl import URL

from leafscar.corpus import catalog
from leafscar.corpus.index.opensearch import CHECK_CREDENTIALS, INSIGHTS, Indexes, Refused
from leafscar.errors import InvalidArgument, LeafscarError, Unavailable
from leafscar.governance.access.oidc import unverified_claims
from leafscar.ledger import Keyring
from leafscar.ledger.postgres import Database, rows, value
from leafscar.operations import archiving, checkpoints, clients
from leafscar.operations.health import disks, identity_checks
from leafscar.operations.health.differences import differences
from leafscar.operations.health.model_checks import CheckFailed, model_checks
from leafscar.operations.health.state import Health, failed
from leafscar.operations.schema import check_schema
from leafscar.operations.settings import Settings, reveal
from leafscar.v1.maintenance_pb2 import Check

Probe = Callable[[], Awaitable[str]]
"""Returns what it found, or raises."""

_OLDEST_PGVECTOR = (0, 8)  # The first with iterative index scans.
_MOST_SKEW_SECONDS = 30
_QUESTION = "When does the lease end?"
_PASSAGES = ("The lease ends in March.", "Otters eat fish and crabs.")


class _Unsafe(CheckFailed):
    """The dependency works but is unsafe, so the checks that follow can still be made."""


async def diagnose(settings: Settings) -> list[Check]:
    """Each chain's checks run in order, and stop at the first failure: the rest would only repeat it."""
    embedding = _Embedding(settings)
    chains: list[dict[str, Probe]] = [
        {
            "postgres": partial(_postgres, settings),
            "pgvector": partial(_pgvector, settings),
            "schema": partial(_schema, settings),
            "clock": partial(_clock, settings),
            **({"erasure": partial(_erasure, settings)} if settings.erasure_database_url else {}),
        },
        {"opensearch": partial(_opensearch, settings), "query insights": partial(_query_insights, settings)},
        {"keys": partial(_keys, settings)}
        | (
            {"archive": partial(asyncio.to_thread, archiving.diagnose, settings)}
            if settings.archive_url
            else {}
        ),
        *checkpoints.probes(settings),
        {"disk": partial(disks.check, settings)} if settings.checkpoint_dir else {},
        {"issuer": partial(identity_checks.check_issuer, settings)} if settings.oidc_issuer else {},
        {"embedder": embedding.probe},
        {"reranker": partial(_reranker, settings)},
        {"wording": partial(_wording, settings)} if settings.wording_file else {},
    ]
    async with model_checks(settings) as models:
        checks = [check for chain in await asyncio.gather(*map(_run, chains + models)) for check in chain]
    passed = {check.name for check in checks if check.ok}
    if {"schema", "keys"} <= passed:
        if "issuer" in passed:
            checks += await _run({"names": partial(identity_checks.check_names, settings)})
        checks += await _health(settings, embedding.name)
    if settings.model_url:
        checks += differences(settings, await _corpora(settings) if "schema" in passed else [])
    return checks


async def explain_token(settings: Settings, token: str) -> list[Check]:
    try:
        async with identity_checks.opened(settings) as oidc:
            probes = identity_checks.Explanation(oidc, token, unverified_claims(token)).probes()
            return [check for name, probe in probes.items() for check in await _run({name: probe})]
    except LeafscarError as error:
        return [failed("token", error)]


async def _corpora(settings: Settings) -> list[catalog.Corpus]:
    async with _database(settings).session() as connection:
        return [corpus for corpus in await catalog.every(connection) if not corpus.deleted]


async def _health(settings: Settings, embedder: str) -> list[Check]:
    try:
        published = await asyncio.to_thread(checkpoints.published, settings, Keyring(settings.key_file, 0))
        client = clients.opensearch(settings)
    except InvalidArgument:  # The check of the bucket, or of OpenSearch, has said so.
        return []
    try:
        health = Health(_database(settings), published, Indexes(client), embedder, counts_chunks=True)
        return list((await health.report()).checks)
    finally:
        await client.close()


async def _run(chain: dict[str, Probe]) -> list[Check]:
    checks = []
    for name, probe in chain.items():
        try:
            checks.append(Check(name=name, ok=True, detail=await probe()))
        except CheckFailed as failure:
            checks.append(Check(name=name, detail=failure.detail, remedy=failure.remedy))
            if not isinstance(failure, _Unsafe):
                break
        except LeafscarError as error:
            return [*checks, failed(name, error)]
    return checks


def _database(settings: Settings) -> Database:
    return Database(reveal(settings.database_url), 2, keeps_sessions=settings.database_keeps_sessions)


async def _postgres(settings: Settings) -> str:
    remedy = "Check LEAFSCAR_DATABASE_URL, and that the server is running (locally: `leafscar up`)."
    try:
        async with _database(settings).session() as connection, _database(settings).session() as other:
            ours, again, theirs = [
                await value(c, "SELECT pg_backend_pid()") for c in (connection, connection, other)
            ]
            [(version, fsync)] = await rows(
                connection, "SELECT current_setting('server_version'), current_setting('fsync')"
            )
            await disks.check_writable(connection)
    except Unavailable as error:
        await disks.check_postgres(settings, error)
        raise CheckFailed(str(error), remedy) from None
    except psycopg.ProgrammingError:  # Its message quotes the URL, password and all.
        raise CheckFailed("The URL cannot be read.", remedy) from None
    if settings.database_keeps_sessions and not ours == again != theirs:
        raise CheckFailed(
            "A pooler shares its sessions between clients.", "Unset LEAFSCAR_DATABASE_KEEPS_SESSIONS."
        )
    await _database(settings).check_durable()
    if fsync != "on":
        raise _Unsafe("fsync is off, so a power cut can lose acknowledged events.", "Set fsync = on.")
    return f"PostgreSQL {version}" + (", behind a pooler" if connection.shares_sessions else "")


async def _pgvector(settings: Settings) -> str:
    query = "SELECT coalesce(installed_version, default_version) FROM pg_available_extensions WHERE name = 'vector'"
    async with _database(settings).session() as connection:
        version = await value(connection, query)
    if not version or tuple(map(int, version.split(".")[:2])) < _OLDEST_PGVECTOR:
        found = f"It is version {version}." if version else "The server does not have it."
        raise CheckFailed(
            found, "Install pgvector 0.8 or later, then run ALTER EXTENSION vector UPDATE if it was in use."
        )
    return f"pgvector {version}"


async def _schema(settings: Settings) -> str:
    await check_schema(_database(settings))
    return "It is up to date."


async def _clock(settings: Settings) -> str:
    async with _database(settings).session() as connection:
        skew = abs((await value(connection, "SELECT clock_timestamp()")).timestamp() - time.time())
    if skew > _MOST_SKEW_SECONDS:
        found = f"It is {skew:,.0f} s from that of Postgres, and events are stamped by it."
        raise CheckFailed(found, "Synchronise both machines' clocks with NTP.")
    return "It agrees with that of Postgres."


async def _erasure(settings: Settings) -> str:
    remedy = "Set LEAFSCAR_ERASURE_DATABASE_URL to the same database, with a role in leafscar_erase."
    query = "SELECT has_table_privilege(to_regclass('passages'), 'DELETE')"
    try:
        async with Database(reveal(settings.erasure_database_url), 2).session() as connection:
            may_erase = await value(connection, query)
    except Unavailable as error:
        raise CheckFailed(str(error), remedy) from None
    except psycopg.ProgrammingError:  # Its message quotes the URL, password and all.
        raise CheckFailed("The URL cannot be read.", remedy) from None
    if not may_erase:
        raise CheckFailed("Its role cannot delete passages.", remedy)
    return "Its role may erase."


async def _wording(settings: Settings) -> str:
    clients.wording_of(settings)
    return str(settings.wording_file)


async def _opensearch(settings: Settings) -> str:
    client = clients.opensearch(settings)
    try:
        version, health = (
            (await client.info())["version"]["number"],
            (await client.cluster.health())["status"],
        )
    except (opensearch_errors.AuthenticationException, opensearch_errors.AuthorizationException):
        raise CheckFailed("It refused the credentials.", CHECK_CREDENTIALS) from None
    except (opensearch_errors.OpenSearchException, KeyError, TypeError) as error:
        if any(isinstance(cause, ssl.SSLError) for cause in error.args):
            raise CheckFailed("Its certificate is not trusted.", "Set LEAFSCAR_OPENSEARCH_CA_FILE.") from None
        await disks.check_server(settings, URL(reveal(settings.opensearch_url)).host or "")
        remedy = "Check LEAFSCAR_OPENSEARCH_URL, and that the server is running (locally: `leafscar up`)."
        raise CheckFailed(f"No OpenSearch answers ({type(error).__name__}).", remedy) from None
    finally:
        await client.close()
    if health == "red":
        raise CheckFailed(
            "Its health is red: a shard is missing.", "Bring its nodes back, or run `leafscar rebuild`."
        )
    return f"OpenSearch {version}, {health}"


async def _query_insights(settings: Settings) -> str:
    client = clients.opensearch(settings)
    try:
        switched_on = await Indexes(client).query_insights()
    except Refused:
        raise CheckFailed(
            "OpenSearch does not show whether it keeps queries.",
            "Give the service's user cluster:monitor/state, as deploy/opensearch/role.json does.",
        ) from None
    finally:
        await client.close()
    if switched_on:
        raise CheckFailed(
            "OpenSearch keeps the text of queries in top_queries-*, where no erasure reaches.",
            f"In _cluster/settings, set {', '.join(switched_on)} to false, or add leafscar-* to "
            f"{INSIGHTS}.excluded_indices. Then delete top_queries-*.",
        )
    return "It keeps none of the service's queries."


async def _keys(settings: Settings) -> str:
    return Keyring(settings.key_file).signer.verifier_key


@dataclass
class _Embedding:
    settings: Settings
    name: str = ""
    """The embedder's name, once it has loaded."""

    async def probe(self) -> str:
        embedder = await asyncio.to_thread(clients.embedder, self.settings)
        self.name = embedder.name
        try:
            query, passages = await embedder.embed_query(_QUESTION), await embedder.embed_passages(_PASSAGES)
        finally:
            await embedder.close()
        _check_order(
            [float((windows @ query).max()) for windows in passages], "LEAFSCAR_EMBEDDER and its prefixes"
        )
        return f"{embedder.name}, {len(query)} dimensions"


async def _reranker(settings: Settings) -> str:
    if (reranker := await asyncio.to_thread(clients.reranker, settings)) is None:
        return "None is set. LEAFSCAR_RERANKER adds one."
    try:
        _check_order(await reranker.score(_QUESTION, _PASSAGES), "LEAFSCAR_RERANKER, and how it is served")
    finally:
        await reranker.close()
    return reranker.name


def _check_order(scores: list[float], what: str) -> None:
    if not scores[0] > scores[1]:
        raise CheckFailed("It ranks an unrelated sentence above a plain answer.", f"Check {what}.")
