"""The service as on a managed cloud: PostgreSQL 17 with no superuser, a transaction pooler, and OpenSearch 2.19."""

import os
import subprocess
from contextlib import ExitStack

import psycopg
import pytest

from leafscar.migrations import migrate
from tests.deploy.manifests import DEPLOY
from tests.deploy.test_managed import does_a_days_work
from tests.servers.older import OpenSearch2, Postgres17
from tests.support.pooler import pooler

pytestmark = pytest.mark.servers


async def test_it_is_set_up_and_works_with_no_superuser(site, tmp_path):
    with ExitStack() as stack:
        postgres, opensearch = Postgres17(tmp_path / "postgres"), OpenSearch2(tmp_path / "opensearch")
        for server in (postgres, opensearch):
            stack.callback(server.destroy)
            server.start()
        with psycopg.connect(postgres.url_for("template1")) as provider:
            provider.execute("CREATE ROLE admin LOGIN CREATEROLE CREATEDB; CREATE EXTENSION vector")
        passwords = dict.fromkeys(("OWNER_PASSWORD", "SERVICE_PASSWORD", "ERASER_PASSWORD"), "secret")
        script = [
            postgres.binary("psql"),
            "-q",
            postgres.url_for("postgres", "admin"),
            "-f",
            DEPLOY / "postgres" / "roles.sql",
        ]
        subprocess.run(script, env=os.environ | passwords, check=True)
        owner, service, eraser = (
            stack.enter_context(pooler(postgres.url_for("leafscar", f"leafscar_{role}")))
            for role in ("owner", "service", "eraser")
        )
        migrate(owner)
        subprocess.run(script, env=os.environ | passwords, check=True)
        migrate(owner)
        await does_a_days_work(
            site, database_url=service, erasure_database_url=eraser, opensearch_url=opensearch.url
        )
