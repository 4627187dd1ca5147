"""What a caller passes is taken as it was meant, or refused."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from leafscar.client import AsyncClient, Client, IngestReport
from leafscar.errors import InvalidArgument
from leafscar.readers import read_paths
from tests.support.completions import answer, calls, prune, search
from tests.support.site import ADMIN_TOKEN, FIRM, Script, documents_of


@pytest.fixture
async def client(site):
    script = Script(calls(search("vessel lease")), calls(prune("4_0")), answer("4_0"))
    async with (
        site.serve(script=script) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN) as client,
    ):
        await replica.ingest(FIRM)
        yield client


async def test_a_batch_that_is_sent_again_reports_its_first_outcome(to_opensearch, client):
    refusals = [(429, {"error": {"type": "rejected_execution_exception"}})]
    to_opensearch.intercept["_bulk"] = lambda _: refusals and refusals.pop()
    documents = [{"id": str(n), "text": "Rain."} for n in range(5)]
    assert await client.ingest("firm", documents) == IngestReport(added=5)
    assert not refusals
    assert await client.ingest("firm", documents) == IngestReport(unchanged=5)


def test_paths_may_be_strings_and_may_come_alone(tmp_path):
    (path := tmp_path / "lease.txt").write_text("It ends in June.")
    for paths in ([str(path)], str(path), path, str(tmp_path), tmp_path.glob("*.txt")):
        assert [document.id for document in read_paths(paths)] == ["lease.txt"]


async def test_a_lone_id_is_not_read_as_its_characters(client):
    await client.ingest("notes", [{"id": id_, "text": "Rain."} for id_ in ("a", "b", "ab")])
    await client.delete_documents("notes", "ab")
    assert [document.id for document in await client.documents("notes")] == ["a", "b"]

    run = await client.search("firm", "the cap", policy="script")
    assert [result.pruned for result in (await client.fork(run.name, "4_0")).results] == [False]

    driven = await client.open_run("firm", "the cap")
    await driven.grep("TL-204")
    assert documents_of(await driven.close("4_0")) == ["cap"]


@pytest.mark.parametrize("readers", [{"readers": "legal"}, {"readers": ("legal",)}, {"Readers": ["legal"]}])
async def test_a_lone_document_keeps_its_readers(client, readers):
    assert await client.ingest("firm", {"id": "memo", "text": "Rain.", **readers}) == IngestReport(added=1)
    assert (await client.get_document("firm", "memo")).document.readers == ["legal"]


@pytest.mark.parametrize("readers", [None, ""])
async def test_readers_that_are_blank_do_not_make_a_document_public(client, readers):
    report = await client.ingest("firm", {"id": "memo", "text": "Rain.", "readers": readers})
    assert (report.added, [refusal.source for refusal in report.refused]) == (0, ["memo"])


async def test_text_is_refused_in_the_place_of_documents_or_filters(client):
    for documents in ("contracts", ["contracts"]):
        with pytest.raises(InvalidArgument, match="read_paths"):
            await client.ingest("firm", documents)
    for filters in ("year>=2020", ["year>=2020"]):
        with pytest.raises(InvalidArgument, match="as a dict"):
            await client.search("firm", "cap", filters=filters)


async def test_a_value_in_metadata_is_found_by_the_same_value_and_not_by_its_neighbour(client):
    big = 2**53 + 1
    ours = {"serial": (big,), "matter": Decimal("1234.10"), "at": datetime(2026, 3, 31, 23, 59), "fee": 10.5}
    theirs = {"serial": (big - 1,), "matter": Decimal("1234.1"), "at": date(2026, 4, 1), "fee": 9}
    pairs = {"ours": ours, "theirs": theirs, "odd": {"raw": object()}}.items()
    report = await client.ingest("notes", [{"id": id_, "text": "Rain.", "metadata": m} for id_, m in pairs])
    assert (report.added, [refusal.source for refusal in report.refused]) == (2, ["odd"])
    for filters in (
        {"serial": big},
        {"matter": Decimal("1234.10")},
        {"at": date(2026, 3, 31)},
        {"at": {"<=": date(2026, 3, 31)}},
        {"fee": {">=": Decimal("10.50")}},
    ):
        run = await client.search("notes", "rain", policy="single-pass", filters=filters)
        assert documents_of(run) == ["ours"], filters


def test_a_client_refuses_what_it_would_not_use(monkeypatch):
    monkeypatch.delenv("LEAFSCAR_ADDRESS", raising=False)
    with pytest.raises(TypeError, match="'api_key'"):
        Client("127.0.0.1:1", api_key="a")
    with pytest.raises(InvalidArgument, match="TLS is switched off"):
        Client("127.0.0.1:1", tls=False, ca_file="ca.crt")
    with pytest.raises(InvalidArgument, match="local stack has no TLS"):
        Client(tls=True)
