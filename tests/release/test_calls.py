"""Calls in release 0.1.0's form, to what takes other parameters today, still do their work."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from leafscar.api.corpus import CorpusService
from leafscar.api.maintenance import MaintenanceService
from leafscar.app import wiring
from leafscar.app.chores import Chores
from leafscar.cli import access, audit, commands, common, corpus, evidence, retention, search
from leafscar.corpus.documents import Version
from leafscar.corpus.ingest import Ingester
from leafscar.errors import Unauthenticated
from leafscar.harness.prompts import Renderer
from leafscar.ledger import scan
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author, Writer
from leafscar.runs.journal import Journal
from leafscar.runs.starter import Starter
from leafscar.runs.steering import Steering
from leafscar.runs.workers import Workers
from leafscar.v1.common_pb2 import RUN_STATE_CANCELLED
from leafscar.v1.corpus_pb2 import DocumentVersion
from leafscar.v1.events_pb2 import Event
from tests.support.site import FIRM, documents_of

# Each takes what the wiring gives today, and makes the call that the wiring of 0.1.0 made.
AS_THEN = {
    "Ledger": lambda database, keys: Ledger(database, keys, {}),
    "Workers": lambda driver, *_: Workers(driver),
    "Starter": lambda _, workers, *rest: Starter(workers.driver, workers, rest[-1], *rest[-3:-1]),
    "Steering": lambda _, workers: Steering(driver=workers.driver, workers=workers),
    "CorpusService": lambda catalog, documents, ingester, permissions, reindexer: CorpusService(
        catalog, documents, Ingester(ingester.ledger, ingester.embedder), reindexer.indexer, permissions
    ),
    "MaintenanceService": lambda *parts: MaintenanceService(*parts[:3]),
    "Chores": lambda *parts: Chores(*parts[:7], parts[7].telemetry, parts[8]),
}


async def test_a_replica_that_is_put_together_as_then_serves(site, monkeypatch):
    for name, make in AS_THEN.items():
        monkeypatch.setattr(wiring, name, make)
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        assert documents_of(await replica.search("canteen", top_k=1)) == ["canteen"]
        opened = (await replica.OpenRun(corpus="firm", query="a test")).run.name
        await replica.CancelRun(run=opened)
        assert (await replica.GetRun(run=opened)).run.state == RUN_STATE_CANCELLED
        assert await replica.ReindexCorpus(corpus="firm", chunk_tokens=100)
        assert "postgres" in [check.name for check in (await replica.GetHealth()).checks]
        assert await replica.problems() == []


@pytest.mark.parametrize("by", ["workers", "driver"])
async def test_a_run_is_started_and_driven_as_then(replica, by):
    model = await replica.search("canteen", top_k=1)
    workers, driver = replica.service.workers, replica.service.starter.driver
    ledger, telemetry, name = driver.ledger, driver.telemetry, "runs/as-then"
    first = (await Journal.load(ledger, telemetry, model.name)).run.start
    writer = Writer(ledger.keys, name, Author(first.actor))
    writer.add(Event(run_started=first.run_started))
    journal, renderer = Journal(ledger, telemetry, [], writer), Renderer(first.run_started)
    if by == "workers":
        await workers.start(journal, renderer, telemetry.start_run(name, first.run_started), [])
    else:
        await driver.drive(journal, renderer, driver.prepare(journal, renderer))
    assert documents_of(await replica.finished(name)) == ["canteen"]
    assert [call.attempt for call in await replica.events(name, "tool_call_started")] == [1]
    assert await replica.problems() == []


async def test_the_log_is_read_with_whole_rows(replica):
    await replica.problems()  # It seals all.
    ledger = replica.service.ledger
    async with ledger.database.connection() as connection:
        rows = [placed.row async for page in scan.in_order(connection, sealed=True) for placed in page]
    added = [row.open(ledger.keys).document_added.content.id for row in rows]
    assert list(filter(None, added)) == list(FIRM)


@pytest.mark.parametrize(("readers", "may"), [([], True), (["legal", "tax"], True), (["tax"], False)])
def test_a_version_says_who_may_read_it(readers, may):
    assert Version("key", b"", DocumentVersion(readers=readers)).readable_by(["legal"]) == may


async def test_commands_are_called_as_functions(replica, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(common.destination, "address", replica.address)
    monkeypatch.setattr(common.destination, "credentials", {"token": replica.token})
    (note := tmp_path / "note.txt").write_text("The quetzal is fed at noon.")
    key = await replica.CreateApiKey(name="portal")

    def printed():
        """Less the replica's log."""
        return [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith("{")]

    def program():
        corpus.ingest("notes", [note])
        capsys.readouterr()
        search.search("notes", "quetzal", "single-pass", as_json=True)
        [run] = printed()
        search.get(run["name"], False, True)
        assert printed()[0]["results"] == run["results"] != []
        audit.runs("notes", "", as_json=True)
        assert [each["name"] for each in printed()] == [run["name"]]
        evidence.export(run["name"], tmp_path / "bundle.jsonl")
        retention.place("firm", "An order.", "cap")
        access.revoke_key(key_id=key.id)
        with common.connect() as client:
            assert client.search("firm", "canteen").results

    await asyncio.to_thread(program)
    assert (tmp_path / "bundle.jsonl").stat().st_size
    assert [hold.document_id for hold in (await replica.ListHolds(corpus="firm")).holds] == ["cap"]
    with pytest.raises(Unauthenticated):
        await replica.with_token(key.token).ListCorpora()


async def test_a_command_that_a_program_adds_goes_where_the_options_say(replica, monkeypatch):
    monkeypatch.setattr(commands.app, "registered_commands", list(commands.app.registered_commands))

    @commands.app.command()
    def canteen():
        with common.connect() as client:
            print(*documents_of(client.search("firm", "canteen", top_k=1)))

    words = ["--address", replica.address, "--token", replica.token, "canteen"]
    result = await asyncio.to_thread(CliRunner().invoke, commands.app, words)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "canteen")
    assert common.destination == common.Destination()
