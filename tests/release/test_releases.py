"""What each release stored still migrates, verifies, replays and serves."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from google.protobuf.struct_pb2 import Struct

from leafscar.errors import ErasureBlocked
from leafscar.ledger import Keyring
from leafscar.ledger.projections.facets import document_facets, facets_of
from leafscar.migrations import migrate
from leafscar.operations.local.postgres import Postgres
from leafscar.record import protojson
from leafscar.record.archive import verify_archive
from leafscar.record.bundle import verify_bundle
from leafscar.record.certificate import verify_certificates
from leafscar.record.package import verify_package
from leafscar.v1.service_facts_pb2 import INGESTED_ADDED, INGESTED_ERASED, INGESTED_UNCHANGED, DocumentAdded
from tests.release.make import DEALS, MATTER, digest
from tests.support.cli import leafscar
from tests.support.site import FIRM, Site, documents_of

RELEASES = pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])


@RELEASES
def test_a_released_bundle_verifies(release):
    folder = Path(__file__).with_name(release)
    with (folder / "bundle.jsonl").open("rb") as lines:
        verified = verify_bundle(lines, Keyring(folder / "keys.json").verifier_keys)
    assert (verified.prompts, verified.incomplete) == (6, [])


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_released_package_and_certificate_verify(release):
    folder = Path(__file__).with_name(release)
    keys = Keyring(folder / "keys.json").verifier_keys
    with (folder / "package.zip").open("rb") as package:
        assert verify_package(package, keys).summary.runs == 1
    [certified] = verify_certificates((folder / "certificate.jsonl").read_bytes().splitlines(), keys)
    assert (certified.corpus, len(certified.erasure.erasure_applied.versions)) == ("matters", 1)


@pytest.fixture
def restored(release, postgres, opensearch_url, embedder, tmp_path):
    """A site with a release's database, not yet migrated."""
    folder = shutil.copytree(Path(__file__).with_name(release), tmp_path / release)
    with Site(postgres, opensearch_url, embedder, folder, template="template0") as site:
        restore = [Postgres.binary("pg_restore"), "--exit-on-error", "--dbname", site.url]
        subprocess.run([*restore, folder / "database.dump"], check=True)
        yield site


@RELEASES
async def test_a_released_database_opens_whole(release, restored, nowhere):
    expected = json.loads((Path(__file__).with_name(release) / "expected.json").read_text())
    migrate(restored.url)
    async with restored.serve(model_url=nowhere) as replica:
        assert await replica.warnings() == []
        assert await replica.listed() == await replica.described()
        for run, digests in expected["prompts"].items():
            turns = range(1, len(digests) + 1)
            assert [digest(await replica.GetContext(run=run, turn=turn)) for turn in turns] == digests

        searcher = replica.with_token(expected["token"])
        assert (await searcher.search(policy="context-1", request_id="second")).name == expected["requested"]
        assert documents_of(await searcher.search("demurrage"))[0] == "terms"
        outcomes = (await replica.ingest({id_: FIRM[id_] for id_ in ("fleet", "chair")})).outcomes
        assert [outcome.ingested for outcome in outcomes] == [INGESTED_UNCHANGED, INGESTED_ERASED]
        prefixed = await replica.ingest({f"board/2024/{id_}": FIRM[id_] for id_ in ("chair", "fleet")})
        assert [outcome.ingested for outcome in prefixed.outcomes] == [INGESTED_ERASED, INGESTED_ADDED]
        await replica.Rebuild()
        assert await replica.warnings() == []


@RELEASES
async def test_a_released_databases_runs_are_in_every_listing(restored, nowhere):
    migrate(restored.url)
    async with restored.serve(model_url=nowhere) as replica:
        runs = (await replica.ListRuns(with_documents=True)).runs
        run = next(run for run in runs if run.documents and not run.erased and run.corpus == "firm")
        document = run.documents[0].document_id
        assert run.name in {
            each.name
            for each in (await replica.ListRuns(corpus="firm", selector={"document_id": document})).runs
        }
        assert run.name in {item.run for item in await replica.parts("item", "FindText", text=run.query)}
        assert (await replica.ExplainMissing(run=run.name, document_id=document)).chunk_id
        suspects = {(each.name, suspect.chunk) for each in runs for suspect in each.suspects}
        assert set(restored.sql("SELECT run, chunk FROM suspects")) == suspects
        for everything_read in (False, True):
            package = await replica.package(everything_read=everything_read)
            verified = verify_package(package, restored.keys.verifier_keys)
            assert verified.summary.runs == len(runs) - sum(len(each.rollouts) for each in runs)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
async def test_a_released_databases_users_answers_and_holds_stand(release, restored, nowhere):
    answered = json.loads((Path(__file__).with_name(release) / "expected.json").read_text())["answered"]
    migrate(restored.url)
    async with restored.serve(model_url=nowhere) as replica:
        [run] = (await replica.ListRuns(selector={"users": ["ines"], "labels": MATTER})).runs
        assert (run.name, run.purpose) == (answered, "Advice")
        assert [each.run for each in (await replica.ListStaleAnswers(corpus="matters")).answers] == [answered]
        with pytest.raises(ErasureBlocked):
            await replica.EraseRun(run=answered, reason="A request.")
        assert not (await replica.ListRuns(selector={"users": ["leaver"]})).runs


@pytest.mark.parametrize("release", ["0.3.0"])
def test_a_released_archive_verifies_alone(release):
    folder = Path(__file__).with_name(release)
    keys = Keyring(folder / "keys.json").verifier_keys
    assert verify_archive(folder / "archive", folder / "checkpoints", keys).runs > 10


@pytest.mark.parametrize("release", ["0.3.0"])
async def test_a_released_databases_conversation_walls_glossary_and_backtest_stand(
    release, restored, nowhere
):
    expected = json.loads((Path(__file__).with_name(release) / "expected.json").read_text())
    migrate(restored.url)
    async with restored.serve(model_url=nowhere) as replica:
        [run] = (await replica.ListRuns(selector={"rated": "RATING_DOWN"})).runs
        assert (run.name, run.corpora, run.unsupported) == (expected["followed"], ["deals", "matters"], True)
        maren, omar = (replica.acting_for(user, "deal team") for user in ("maren", "omar"))
        best = (await maren.search("And the wharfage?", corpus="deals", follows=run.name)).results[0]
        assert (best.page, best.source.url) == (2, DEALS["berth.pdf"]["source"]["url"])
        assert not (await omar.search("berth fee", corpus="deals")).results
        assert (await replica.GetBacktest(corpus="deals", backtest=expected["backtest"])).backtest.approvals
        assert not await replica.parts("item", "FindText", text="Vasquith")


@pytest.mark.parametrize("release", ["0.1.0"])
async def test_the_step_from_the_first_release_needs_its_replicas_stopped(restored):
    async def replica():
        while True:
            await asyncio.to_thread(restored.sql, "SELECT max(id) FROM outbox")
            await asyncio.sleep(0.25)

    running = asyncio.create_task(replica())
    refused = await leafscar(None, "migrate", status=1, LEAFSCAR_DATABASE_URL=restored.url)
    assert "Stop every replica" in refused.err
    assert restored.sql("TABLE alembic_version") == [("0001",)]
    running.cancel()
    await leafscar(None, "migrate", LEAFSCAR_DATABASE_URL=restored.url)


@pytest.mark.parametrize("release", ["0.1.0"])
def test_the_migration_counts_no_event_that_is_unsealed_or_garbled(restored):
    [(unsealed,), (garbled,)] = restored.sql("SELECT name FROM runs WHERE policy = 'context-1' LIMIT 2")
    restored.tamper("DELETE FROM log WHERE stream = %s", unsealed)
    restored.tamper("UPDATE events SET record = '\\xff' WHERE stream = %s", garbled)
    migrate(restored.url)
    counted = {run for (run,) in restored.sql("SELECT run FROM progress")}
    assert counted and counted.isdisjoint({unsealed, garbled})


@pytest.mark.parametrize("release", ["0.1.0"])
def test_the_migration_gives_numerals_the_facets_that_an_ingest_would(restored):
    metadata = Struct()
    metadata.update(
        {"n": ["2021", "-0", "0", "-3.50", "007", "9" * 30, "9" * 31, "1e5", "١", "1\n"], "é": {"s": "1"}}
    )
    facets = facets_of(metadata)
    before = [facet for facet in facets if facet.partition("\x1f")[2][0] not in "mM"]
    restored.sql("UPDATE versions SET facets = %s WHERE version = 1", before)
    migrate(restored.url)
    [(migrated,)] = restored.sql("SELECT facets FROM versions WHERE version = 1")
    assert migrated == document_facets("purchase", metadata) != before


@pytest.mark.parametrize("release", ["0.1.0"])
def test_the_migration_gives_ids_and_addresses_the_facets_that_an_ingest_would(restored):
    content = DocumentAdded.Content(id="%s\0é" * 100, metadata={"to": "x " * 200 + "İnès <INÈS@example.com>"})
    rewrite = """UPDATE contents SET body = %s FROM versions
                 WHERE (stream, seq) = (corpus, valid_from) AND version = %s"""
    restored.tamper(rewrite, protojson.dumps(content), 1)
    restored.tamper(rewrite, b"\xff", 2)
    migrate(restored.url)
    facets = dict(restored.sql("SELECT version, facets FROM versions"))
    assert facets[1] == document_facets(content.id, content.metadata)
    assert facets[2] == []
    assert restored.sql("SELECT DISTINCT facets FROM versions WHERE erased") == [([],)]
