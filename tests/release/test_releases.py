"""What each release stored still migrates, verifies, replays and serves."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from leafscar.audit.bundle import verify_bundle
from leafscar.ledger.keys import Keyring
from leafscar.local.postgres import Postgres
from leafscar.migrations import migrate
from leafscar.v1.service_facts_pb2 import INGESTED_ERASED, INGESTED_UNCHANGED
from tests.release.make import digest
from tests.support.site import FIRM, Site, documents_of

RELEASES = pytest.mark.parametrize("release", ["0.1.0"])


@RELEASES
def test_a_released_bundle_verifies(release):
    folder = Path(__file__).with_name(release)
    with (folder / "bundle.jsonl").open("rb") as lines:
        verified = verify_bundle(lines, Keyring(folder / "keys.json").verifier_keys)
    assert (verified.prompts, verified.incomplete) == (6, [])


@RELEASES
async def test_a_released_database_opens_whole(
    release, postgres, opensearch_url, embedder, nowhere, tmp_path
):
    folder = shutil.copytree(Path(__file__).with_name(release), tmp_path / release)
    expected = json.loads((folder / "expected.json").read_text())
    with Site(postgres, opensearch_url, embedder, folder, template="template0") as site:
        restore = [Postgres.binary("pg_restore"), "--exit-on-error", "--dbname", site.url]
        subprocess.run([*restore, folder / "database.dump"], check=True)
        migrate(site.url)
        async with site.serve(model_url=nowhere) as replica:
            assert await replica.problems() == []
            for run, digests in expected["prompts"].items():
                turns = range(1, len(digests) + 1)
                assert [digest(await replica.GetContext(run=run, turn=turn)) for turn in turns] == digests

            searcher = replica.with_token(expected["token"])
            assert (await searcher.search(policy="context-1", request_id="second")).name == expected[
                "requested"
            ]
            assert documents_of(await searcher.search("demurrage"))[0] == "terms"
            outcomes = (await replica.ingest({id_: FIRM[id_] for id_ in ("fleet", "chair")})).outcomes
            assert [outcome.ingested for outcome in outcomes] == [INGESTED_UNCHANGED, INGESTED_ERASED]
            await replica.Rebuild()
            assert await replica.problems() == []
