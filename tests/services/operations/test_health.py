"""`doctor`, GetHealth and the health service tell what is wrong, and how to mend it."""

import shutil
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.ledger import Author
from leafscar.ledger.checkpoints import published
from leafscar.operations.health import doctor, state
from leafscar.operations.health.doctor import diagnose
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.v1.events_pb2 import Event
from tests.services.ledger.test_fleet import bare_ledger
from tests.support.site import FIRM, eventually


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(state, "_INDEXING_SECONDS", 1)


async def serving(replica, name=""):
    reply = await health_pb2_grpc.HealthStub(replica.channel).Check(
        health_pb2.HealthCheckRequest(service=name)
    )
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def failures(checks):
    """Less those of the tests' shared servers: fsync is off, and a closed index turns OpenSearch red."""
    return [c for c in checks if not c.ok and "fsync" not in c.detail and c.name != "opensearch"]


async def trouble(site, replica, **settings):
    """The one check that fails, on which the service and a `doctor` with no service agree."""
    [check] = [check for check in (await replica.GetHealth()).checks if not check.ok]
    alone = failures(await diagnose(site.settings(**settings)))
    assert [(each.name, each.remedy) for each in alone] == [(check.name, check.remedy)]

    async def reported():
        return not await serving(replica, check.name)

    await eventually(reported)
    return check


async def test_all_is_well(replica):
    await replica.CreateCorpus(name="empty")
    await replica.ingest(FIRM, corpus="gone")
    await replica.DeleteCorpus(corpus="gone")
    await eventually(lambda: is_well(replica))
    checks = (await replica.Diagnose()).checks
    assert failures(checks) == []
    assert {"ledger", "log", "corpora", "clock", "query insights"} <= {check.name for check in checks}
    assert all([await serving(replica, name) for name in ("", "liveness", *state.PARTS)])


async def is_well(replica):
    return all(check.ok for check in (await replica.GetHealth()).checks)


async def test_a_halt(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    site.tamper("DELETE FROM log WHERE position > 3")
    async with site.serve() as replica:
        assert (await serving(replica), await serving(replica, "liveness")) == (False, True)
        check = await trouble(site, replica)
    assert (check.name, "halts" in check.detail, "leafscar recover" in check.remedy) == ("ledger", True, True)


async def test_a_blocked_index_and_then_how_far_it_lags(site, replica):
    await replica.ingest(FIRM, corpus="other")
    site.block_writes("firm")
    check = await trouble(site, replica)
    assert (check.detail.startswith("firm: "), "lift the block" in check.remedy) == (True, True)
    with pytest.raises(errors.Unavailable, match="stored"):
        await replica.ingest({"a": "Rain.", "b": "Snow."})
    assert (await replica.GetHealth()).index_lag == 2
    assert await serving(replica), "the other corpus can still be served"
    site.block_writes("firm", False)
    await eventually(lambda: is_well(replica))


async def test_a_closed_index(site, replica):
    with OpenSearch(site.opensearch_url) as opensearch:
        opensearch.indices.close(index=site.index_of("firm"))
    assert "is closed" in (await trouble(site, replica)).detail
    await replica.Rebuild()
    assert await is_well(replica)


async def test_an_index_that_lacks_chunks(site, replica):
    await replica.ingest({"cap": "The cap is lifted."})
    await replica.DeleteDocuments(corpus="firm", document_ids=["canteen"])
    await replica.EraseDocument(corpus="firm", document_id="parking", reason="Asked for.")
    await eventually(lambda: is_well(replica))
    assert failures((await replica.Diagnose()).checks) == []
    with OpenSearch(site.opensearch_url) as opensearch:
        index = site.index_of("firm")
        opensearch.delete_by_query(index=index, body={"query": {"term": {"version": 1}}}, refresh=True)
        [check] = failures((await replica.Diagnose()).checks)
        assert check.detail == f"firm: Its index lacks 1 of {len(FIRM)} chunks."
        opensearch.indices.delete(index=index)
    [check] = failures(await diagnose(site.settings()))
    assert (f"lacks {len(FIRM)} of" in check.detail, "leafscar rebuild" in check.remedy) == (True, True)
    await replica.Rebuild()
    assert failures((await replica.Diagnose()).checks) == []


async def test_query_insights_must_be_off_or_exclude_our_indexes(site):
    """The OpenSearch of the tests lacks the plugin, so a stand-in gives the settings of one that has it."""
    name = "search.insights.top_queries.{}".format
    defaults = {name(f"{metric}.enabled"): "true" for metric in ("latency", "cpu", "memory")}
    off = dict.fromkeys(defaults, "false")

    async def answer(request):
        if request.path != "/_cluster/settings":
            return web.json_response({"version": {"number": "3.5.0"}, "status": "green"})
        return web.json_response({"defaults": defaults, **changed}, status=403 if "error" in changed else 200)

    async with RawTestServer(answer) as server:
        settings = site.settings(opensearch_url=str(server.make_url("")))
        for changed, remedy in [  # noqa: B007
            ({}, name("latency.enabled")),
            ({"persistent": off}, ""),
            (
                {"persistent": off, "transient": {name("cpu.enabled"): "true"}},
                f"set {name('cpu.enabled')} to",
            ),
            ({"persistent": {name("excluded_indices"): "logs, leafscar-*"}}, ""),
            ({"persistent": {name("excluded_indices"): ["leafscar-a*", "leafscar-"]}}, "add leafscar-*"),
            ({"error": "security_exception"}, "cluster:monitor/state"),
        ]:
            [check] = await doctor._run({"query insights": partial(doctor._query_insights, settings)})
            assert (check.ok, remedy in check.remedy) == (not remedy, True)


async def test_an_index_that_is_behind_with_no_replica_to_see_to_it(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    site.sql("UPDATE search_indexes SET version = 4")
    [check] = failures(await diagnose(site.settings()))
    assert check.detail == "firm: Its index lacks 3 of its changes."


async def test_a_corpus_on_another_embedder(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    async with site.serve(embedder=OnnxEmbedder(query_prefix="query: ")) as replica:
        check = await trouble(site, replica, query_prefix="query: ")
    assert ("cannot be searched" in check.detail, "Set that embedder" in check.remedy) == (True, True)


async def test_a_corpus_with_no_vectors(site, replica):
    [(firm,)] = site.sql("SELECT substr(id, 9) FROM corpora")
    site.sql(f'DROP TABLE vectors."{firm}"')
    assert "leafscar rebuild" in (await trouble(site, replica)).remedy


async def test_events_that_no_replica_can_seal(site, tmp_path):
    own_copy = shutil.copy(site.key_file, tmp_path / "copy.json")
    async with site.serve(key_file=own_copy, key_grace_seconds=0) as replica:
        site.keys.rotate()
        async with bare_ledger(site) as ledger:
            await ledger.append("access", Author(), Event(access_refused={}))
        site.sql("UPDATE outbox SET queued = queued - interval '1 minute' WHERE stream = 'access'")
        check = await trouble(site, replica, key_file=own_copy)
        assert (check.name, "key file still lacks" in check.remedy) == ("log", True)
        assert (await replica.GetHealth()).unsealed_seconds > 60


async def test_with_a_checkpoint_folder_that_cannot_be_written_verify_checks_and_warns(site, monkeypatch):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        run = await replica.search()

    def read_only(*_, **__):  # The tests may run as root, whom no file mode stops.
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(published.Path, "mkdir", read_only)
    async with site.serve() as replica:
        [warning] = await replica.warnings()
        assert "Read-only file system" in warning.message
        assert any(
            "No checkpoint can be made" in check.detail for check in (await replica.GetHealth()).checks
        )
        site.tamper("DELETE FROM contents WHERE (stream, seq) = (%s, 1)", run.name)
        assert {problem.stream for problem in await replica.problems()} == {run.name}


async def test_with_a_key_file_that_cannot_be_read_a_replica_still_signs_erases_and_verifies(site, replica):
    site.key_file.unlink()
    await replica.EraseDocument(corpus="firm", document_id="cap", reason="Asked for.")
    assert len(list((site.checkpoints / "erasures").iterdir())) == 1
    assert await replica.warnings() == []
    assert [check.name for check in failures((await replica.Diagnose()).checks)] == ["keys"]


async def test_opensearch_settings_that_cannot_be_used(site, nowhere, tmp_path):
    secure = nowhere.replace("http:", "https:")
    for settings, variable in [
        ({"opensearch_url": secure, "opensearch_ca_file": tmp_path / "absent.pem"}, "OPENSEARCH_CA_FILE"),
        ({"opensearch_url": secure, "opensearch_ca_file": site.key_file}, "OPENSEARCH_CA_FILE"),
        ({"opensearch_url": nowhere.replace("//", "//user:hunter2/x@")}, "OPENSEARCH_URL"),
    ]:
        [check] = [c for c in await diagnose(site.settings(**settings)) if c.name == "opensearch"]
        assert (check.ok, variable in check.remedy, "hunter2" in str(check)) == (False, True, False)


async def test_a_full_disk_is_named_and_no_url_is_blamed(site, nowhere, monkeypatch):
    stopped = site.settings(database_url=nowhere.replace("http", "postgresql"), opensearch_url=nowhere)
    assert "LEAFSCAR_DATABASE_URL" in failures(await diagnose(stopped))[0].remedy
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    failed = [check for check in await diagnose(stopped) if not check.ok]
    assert [check.name for check in failed] == ["postgres", "opensearch", "disk"]
    assert all(
        f"{site.checkpoints} is full" in check.detail and "URL" not in check.remedy for check in failed
    )


async def test_a_database_that_can_be_read_but_has_no_room_to_write(site):
    site.sql(
        """CREATE FUNCTION no_room() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
           CREATE EVENT TRIGGER no_room ON ddl_command_start EXECUTE FUNCTION no_room()"""
    )
    [check] = failures(await diagnose(site.settings()))
    assert (check.name, check.detail) == ("postgres", "Its disk is full.")


async def test_settings_that_would_stop_a_start_or_an_erasure(site, tmp_path):
    login = site.postgres.login_url
    for settings, name in [
        ({"erasure_database_url": login("absent", "leafscar_erase")}, "erasure"),
        ({"erasure_database_url": login(site.name, "leafscar_serve")}, "erasure"),
        ({"wording_file": tmp_path / "absent.json"}, "wording"),
    ]:
        assert [check.name for check in failures(await diagnose(site.settings(**settings)))] == [name]
