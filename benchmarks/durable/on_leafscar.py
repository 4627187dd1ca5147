"""A whole replica, with its sealer, checkpointer and projections. Runs start by a function call, as the peers' do."""

import tempfile
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.durable import scripted, workload
from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.corpus import catalog
from leafscar.governance.access.permissions import ALL_ROLES, ROOT, Permissions
from leafscar.governance.access.users import Users
from leafscar.ledger import Author, Keyring, Ledger
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.migrations import migrate
from leafscar.operations.server import tune_interpreter
from leafscar.operations.settings import Settings
from leafscar.operations.telemetry import logs
from leafscar.operations.wiring import service
from leafscar.search.runs.starter import Starter
from leafscar.search.runs.workers import Workers
from leafscar.v1.search_pb2 import SearchRequest
from tests.support.site import ADMIN_TOKEN

SEEN = workload.TURNS * workload.TOOLS * workload.SHOWN


@asynccontextmanager
async def scripted_replica(settings):
    """Gives the service, a client of it, and a function that plays one run without that client."""
    logs.configure("warning")
    tools, policies = scripted.Tools(), {"scripted": scripted.Policy()}
    async with (
        service(
            Settings(**settings | scripted.BUDGET),
            policies=policies,
            tools=tools,
            embedder=scripted.Embedder(),
        ) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN) as client,
    ):
        await tools.load(client, replica.parts[Ledger])
        corpus_id, caller = (
            (await client.get_corpus(scripted.CORPUS)).resource_name,
            replica.parts[Permissions].caller(ROOT),
        )

        users = Users(replica.parts[Ledger])

        async def one_run(number, user="", **about):
            async with replica.parts[Ledger].database.connection() as connection:
                corpus = await catalog.live(connection, corpus_id)
            request = SearchRequest(query=str(number), policy="scripted", **about)
            author = Author(caller.actor, user=user and await users.introduce(caller.actor, corpus_id, user))
            name = await replica.parts[Starter].search(author, caller, ALL_ROLES, [corpus], request)
            feed = replica.parts[Workers].feed_of(name)
            while await feed.after(len(feed.events)):
                pass
            assert feed.events[-1].HasField("run_completed") and len(feed.run.seen) == SEEN
            return name

        yield replica, client, one_run


@contextmanager
def new_site(**more):
    tune_interpreter()  # As `leafscar serve` does.
    migrate(url := workload.arguments()[0])
    with tempfile.TemporaryDirectory() as folder:
        Keyring.create(key_file := Path(folder, "keys.json"))
        settings = {"database_url": url, "key_file": key_file, "checkpoint_dir": Path(folder, "checkpoints")}
        yield settings | {"listen": "127.0.0.1:0", "admin_token": ADMIN_TOKEN} | stage.with_metrics() | more


async def search(client, number):
    assert (await client.search(scripted.CORPUS, str(number), policy="scripted")).chunks_seen == SEEN


async def main(*, through_grpc=False):
    with new_site() as settings:
        async with (
            scripted_replica(settings) as (replica, _, one_run),
            stage.as_an_app(replica.address, scripted.CORPUS, settings) as client,
        ):
            await workload.measure(
                partial(search, client) if through_grpc else one_run, replica.parts[Checkpointer].checkpoint
            )


if __name__ == "__main__":
    uvloop.run(main())
