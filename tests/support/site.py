"""A deployment for one test: a database, keys and a checkpoint folder, and replicas that serve them."""

import asyncio
import inspect
import io
import secrets
import socket
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from types import SimpleNamespace
from urllib.parse import quote

import grpc
import psycopg
from google.protobuf import descriptor_pool, message_factory
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from opensearchpy import OpenSearch
from psycopg.conninfo import conninfo_to_dict

from leafscar import errors
from leafscar.harness.completions import parse_completion
from leafscar.ledger import Keyring
from leafscar.operations.settings import Settings
from leafscar.operations.wiring import service
from leafscar.v1.corpus_pb2 import Document
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_HARMONY
from tests.support.cli import environment, variables_of
from tests.support.offline import harmony

TEMPLATE = "migrated"
ADMIN_TOKEN = "the-admin-token-of-the-tests"
SERVICES = ("Corpus", "Search", "Audit", "Review", "Backtest", "Retention", "Access", "Maintenance")
METHODS = {
    method.name: method
    for name in SERVICES
    for method in descriptor_pool.Default().FindServiceByName(f"leafscar.v1.{name}Service").methods
}

# Fiction. Ingested in this order, these are versions 1 to 6, so "purchase" is chunk 1_0.
FIRM = {
    "purchase": "Harbourline Bank bought Tern Leasing in 2019, with the approval of its audit committee.",
    "fleet": "Tern Leasing finances short-sea cargo vessels. Its fleet numbered 41 in 2021.",
    "canteen": "The staff canteen closes at 15:00 on Fridays.",
    "cap": "Policy TL-204 caps any single vessel lease at €12 million.",
    "parking": "Parking permits are renewed each January.",
    "chair": "The audit committee was chaired by Inès Okafor, who kept a quetzal named Zyxwvut.",
}


class Script:
    """A model whose turns are given: completions, or functions, async or not, from the run to one."""

    prompt_format = PROMPT_FORMAT_HARMONY
    model = "scripted"

    def __init__(self, *turns):
        self.turns = turns
        self.prompts = {}
        """By run and turn, every prompt that was received."""

    async def respond(self, question):
        run = question.run
        self.prompts.setdefault((run.name, len(run.turns)), []).append(list(question.prompt.tokens))
        turn = self.turns[len(run.turns) - 1]
        completion = turn(run) if callable(turn) else turn
        completion = await completion if inspect.isawaitable(completion) else completion
        return parse_completion(harmony(completion) if isinstance(completion, str) else completion, run)


class Pause:
    """A turn of a `Script` that waits to be released."""

    def __init__(self, completion):
        self._completion = completion
        self.reached, self.release = asyncio.Queue(), asyncio.Event()

    async def __call__(self, run):
        self.reached.put_nowait(run.name)
        await self.release.wait()
        return self._completion

    async def run(self):
        """The name of the next run to get here."""
        return await asyncio.wait_for(self.reached.get(), 30)


@cache
def _login(postgres, role):
    """A user who has that role, made once for each cluster."""
    return conninfo_to_dict(postgres.login_url("postgres", role))["user"]


class Site:
    def __init__(self, postgres, opensearch_url, embedder, folder, template=TEMPLATE):
        self.postgres, self.opensearch_url, self.embedder = postgres, opensearch_url, embedder
        self.name = f"site_{secrets.token_hex(6)}"
        self.key_file, self.checkpoints = folder / "keys.json", folder / "checkpoints"
        self.archive = folder / "archive"
        self.keys = Keyring(self.key_file) if self.key_file.exists() else Keyring.create(self.key_file)
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name} TEMPLATE {template} STRATEGY file_copy")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(psycopg.Error), OpenSearch(self.opensearch_url) as opensearch:
            for (corpus,) in self.sql(
                "SELECT stream FROM events WHERE stream ~ '^corpora/[^/]+$' AND seq = 1"
            ):
                opensearch.indices.delete(index=f"leafscar-{corpus.removeprefix('corpora/')}-*")
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {self.name} WITH (FORCE)")

    @property
    def url(self):
        """For the superuser."""
        return self.postgres.url_for(self.name)

    def url_as(self, role):
        return self.postgres.url_for(self.name, _login(self.postgres, role))

    @cached_property
    def usual(self):
        """The settings of its replicas."""
        return {
            "database_url": self.url_as("leafscar_serve"),
            "erasure_database_url": self.url_as("leafscar_erase"),
            "opensearch_url": self.opensearch_url,
            "key_file": self.key_file,
            "checkpoint_dir": self.checkpoints,
            "archive_url": str(self.archive),
            "purge_seconds": 30 * 86_400,
            "listen": "127.0.0.1:0",
            "admin_token": ADMIN_TOKEN,
            "retry_seconds": 0.01,
            "verify_seconds": 0,  # Its events would come at no set place among a test's own.
        }

    def settings(self, **overrides):
        return Settings(**self.usual | overrides)

    @asynccontextmanager
    async def serve(self, *, script=None, policies=None, tools=None, embedder=None, **settings):
        """A `script` is served as the policy `script`."""
        policies = (policies or {}) | ({"script": script} if script else {})
        parts = {"policies": policies, "tools": tools, "embedder": embedder or self.embedder}
        async with (
            service(self.settings(**settings), **parts) as running,
            grpc.aio.insecure_channel(running.address, [("grpc.enable_http_proxy", 0)]) as channel,
        ):
            yield Replica(running, channel)

    @asynccontextmanager
    async def serve_odd(self, *oddities, **settings):
        """A replica in a process of its own, with the options of `tests.support.odd_replica`."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        variables = variables_of(self.settings(listen=address, **settings))
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "tests.support.odd_replica", *oddities, env=environment(**variables)
        )
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        try:
            async with grpc.aio.insecure_channel(address, options) as channel:
                await asyncio.wait_for(channel.channel_ready(), 120)
                yield Replica(SimpleNamespace(address=address, process=process), channel)
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()

    @contextmanager
    def session(self):
        """Gives `sql`, on one connection for many queries."""

        def sql(query, *parameters):
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description is not None else None

        with psycopg.connect(self.url, autocommit=True) as connection:
            yield sql

    def sql(self, query, *parameters):
        with self.session() as sql:
            return sql(query, *parameters)

    def index_of(self, corpus):
        """The name of a corpus's index in OpenSearch."""
        query = (
            "SELECT substr(id, 9), generation FROM corpora JOIN search_indexes ON corpus = id WHERE name = %s"
        )
        return "leafscar-{}-{}-data".format(*self.sql(query, corpus)[0])

    def block_writes(self, corpus, blocked=True):
        with OpenSearch(self.opensearch_url) as opensearch:
            opensearch.indices.put_settings(index=self.index_of(corpus), body={"index.blocks.write": blocked})

    def tamper(self, query, *parameters):
        """As a superuser who has switched the triggers off."""
        with psycopg.connect(self.url) as connection:
            connection.execute("SET session_replication_role = replica")
            assert connection.execute(query, parameters or None).rowcount


class Replica:
    """Calls any RPC by its name, as in `await replica.GetRun(run=name)`. A stream comes back as a list."""

    def __init__(self, running, channel, token=ADMIN_TOKEN, metadata=()):
        self.service, self.channel, self.token, self.metadata = running, channel, token, metadata
        self.address = running.address

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)

        async def call(**fields):
            responses = [response async for response in self.stream(name, **fields)]
            return responses if METHODS[name].server_streaming else responses[0]

        return call

    async def stream(self, name, /, *, seconds=120, **fields):
        method = METHODS[name]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        path = f"/{method.containing_service.full_name}/{name}"
        metadata = [("authorization", f"Bearer {self.token}")] if self.token else []
        stub = self.channel.unary_stream(path, request.SerializeToString, response.FromString)
        call = stub(request(**fields), metadata=[*metadata, *self.metadata], timeout=seconds)
        try:
            async for message in call:
                yield message
        except grpc.aio.AioRpcError as error:
            info = ErrorInfo(reason=error.code().name)
            if details := error.trailing_metadata().get("grpc-status-details-bin"):
                Status.FromString(details).details[0].Unpack(info)
            raise errors.by_reason(info.reason)(error.details(), run=info.metadata["run"]) from None
        finally:
            call.cancel()

    def with_token(self, token):
        return Replica(self.service, self.channel, token)

    def acting_for(self, user, *groups):
        metadata = [("leafscar-user", quote(user)), ("leafscar-user-groups", ",".join(map(quote, groups)))]
        return Replica(self.service, self.channel, self.token, metadata)

    async def user(self, name, *roles, groups=(), corpus="firm"):
        """The same replica, called with a new API key that has these roles."""
        for role in roles:
            await self.GrantRole(
                corpus=corpus, grant={"principal": f"key:{name}", "role": f"ROLE_{role.upper()}"}
            )
        return self.with_token((await self.CreateApiKey(name=name, groups=groups)).token)

    async def ingest(self, documents, corpus="firm", **fields):
        """`documents` maps each id to its text, or to its fields. Returns the last response."""
        with suppress(errors.PermissionDenied):
            await self.CreateCorpus(name=corpus)
        batch = [
            Document(id=id_, **({"text": d} if isinstance(d, str) else d)) for id_, d in documents.items()
        ]
        return (await self.Ingest(corpus=corpus, documents=batch, **fields))[-1]

    async def search(self, query="vessel lease", policy="single-pass", corpus="firm", **fields):
        return (await self.Search(corpus=corpus, query=query, policy=policy, **fields))[-1].run

    async def backtest(self, corpus="firm", **fields):
        id_ = (await self.CreateBacktest(corpus=corpus, **fields)).backtest.id
        return (await self.RunBacktest(corpus=corpus, backtest=id_))[-1].backtest

    async def archive(self):
        """Moves every run that has ended."""
        return (await self.Archive(before=datetime.now(UTC) + timedelta(1)))[-1]

    async def finished(self, run):
        """Waits for a run to end, however it does."""
        with suppress(errors.RunFailed, errors.RunCancelled):
            await self.WatchRun(run=run)
        return (await self.GetRun(run=run)).run

    async def events(self, run, fact=None):
        """A run's events or, with `fact`, its facts of that kind."""
        events = (await self.ListEvents(run=run, page_size=1000)).events
        return [getattr(event, fact) for event in events if event.HasField(fact)] if fact else list(events)

    async def listed(self):
        return list((await self.ListRuns()).runs)

    async def described(self):
        """What `listed` should give: each run as the fold has it, less what listings leave out."""
        runs = [(await self.DescribeRun(run=run.name)).run for run in await self.listed()]
        for run in runs:
            for field in ("results", "answers", "feedback", "sought"):
                run.ClearField(field)
        return runs

    async def tool(self, tool, run=None, corpus="firm", filters=(), **arguments):
        """The result of one call, in a new run unless one is given."""
        run = run or (await self.OpenRun(corpus=corpus, query="a test", filters=filters)).run.name
        return await self.ExecuteTool(run=run, call_id=secrets.token_hex(4), tool=tool, arguments=arguments)

    async def problems(self):
        findings = await self.VerifyLedger()
        problems = [finding.problem for finding in findings if finding.HasField("problem")]
        assert findings[-1].summary.ok == (not problems)
        return problems

    async def warnings(self):
        """Those of a verification that passes."""
        findings = await self.VerifyLedger()
        assert findings[-1].summary.ok, findings
        return [finding.warning for finding in findings if finding.HasField("warning")]

    async def package(self, **fields):
        return io.BytesIO(b"".join(part.data for part in await self.ExportPackage(**fields)))

    async def parts(self, part, method, **fields):
        """Those messages of a stream that are of one kind, as in `parts("item", "FindText", text=...)`."""
        return [getattr(each, part) async for each in self.stream(method, **fields) if each.HasField(part)]

    async def bundle(self, run, everything_read=True):
        parts = await self.ExportRun(run=run, everything_read=everything_read)
        return b"".join(part.data for part in parts).splitlines()


def documents_of(found):
    """The document ids in a run's results, or in a tool's."""
    if hasattr(found, "results"):
        return [result.document_id for result in found.results]
    return [chunk.passage.document for chunk in found.result.shown]


async def eventually(condition, seconds=120):
    """It asks less and less often, since asking may cost a connection. The limit is for a busy machine."""
    give_up, pause = time.monotonic() + seconds, 0.01
    while not (await value if inspect.isawaitable(value := condition()) else value):
        assert time.monotonic() < give_up, "the condition never came true"
        await asyncio.sleep(pause := min(pause * 1.25, 0.2))
