"""One matter's ingest does not delete, replace or unrestrict another's documents by accident."""

import shutil

import pytest

from leafscar.client import AsyncClient, Change, IngestReport
from leafscar.errors import InvalidArgument
from leafscar.readers import Unreadable, read_paths
from leafscar.v1.corpus_pb2 import Document
from tests.support.cli import leafscar
from tests.support.site import ADMIN_TOKEN


@pytest.fixture
async def client(site):
    async with site.serve() as replica, AsyncClient(replica.address, token=ADMIN_TOKEN) as connected:
        connected.replica = replica
        yield connected


@pytest.fixture
def matters(tmp_path):
    for matter, other in (("smith", "will.txt"), ("jones", "lease.txt")):
        (folder := tmp_path / "matters" / matter).mkdir(parents=True)
        (folder / "engagement.txt").write_text(f"We act for {matter}.")
        (folder / other).write_text(f"The {other} of {matter}.")
    return tmp_path / "matters"


def files(folder, *readers):
    documents = list(read_paths(folder, processes=0))
    for document in documents:
        document.readers.extend(readers)
    return documents


async def held(client):
    return {each.id: list(each.readers) for each in await client.documents("firm")}


async def test_two_folders_keep_a_file_of_one_name_under_their_prefixes(client, matters):
    for matter, prefix in (("smith", "smith"), ("jones", "jones/")):
        line = "ingest", "firm", matters / matter, "--prefix", prefix, "--readers", matter, "--sync"
        assert await leafscar(client.replica, *line) == (0, "firm: 2 added.\n", "")
    assert await held(client) == {
        "smith/engagement.txt": ["smith"],
        "smith/will.txt": ["smith"],
        "jones/engagement.txt": ["jones"],
        "jones/lease.txt": ["jones"],
    }


async def test_a_replacement_from_another_folder_is_pointed_out(client, matters):
    await client.ingest("firm", files(matters / "smith"))
    (matters / "smith" / "engagement.txt").write_text("We still act for smith.")
    assert await client.ingest("firm", files(matters / "smith" / "engagement.txt")) == IngestReport(updated=1)
    done = await leafscar(client.replica, "ingest", "firm", matters / "jones")
    assert done.out == "firm: 1 added, 1 updated.\n"
    assert done.err.startswith("Note: engagement.txt: It replaces a document that came from another folder.")


@pytest.mark.parametrize(("readers", "consent"), [(["jones"], "allow_takeover"), ([], "allow_public")])
async def test_another_folder_does_not_replace_a_document_s_readers(client, matters, readers, consent):
    await client.ingest("firm", files(matters / "smith", "smith"))
    [refusal] = (await client.ingest("firm", files(matters / "jones", *readers))).refused
    assert refusal.source == "engagement.txt"
    assert refusal.cause.endswith(
        f"Keep both with --prefix, or replace it with --{consent.replace('_', '-')}."
    )
    assert (await held(client))["engagement.txt"] == ["smith"]

    report = await client.ingest("firm", files(matters / "jones", *readers), **{consent: True})
    assert (report.updated, "loses its readers" in report.notices[0].cause) == (1, not readers)
    assert (await held(client))["engagement.txt"] == readers


async def test_nor_does_their_parent_folder_give_one_matter_s_readers_to_both(client, matters):
    for matter in ("smith", "jones"):
        await client.ingest("firm", files(matters / matter, matter), prefix=matter)
    report = await client.ingest("firm", files(matters, "smith"), sync=True)
    assert (report.unchanged, report.updated, report.deleted) == (2, 0, 0)
    assert [each.source for each in report.refused] == ["jones/engagement.txt", "jones/lease.txt"]


async def test_a_folder_may_change_its_own_readers(client, matters):
    await client.ingest("firm", files(matters / "smith", "smith"))
    assert await client.ingest("firm", files(matters / "smith", "partners")) == IngestReport(updated=2)


async def test_a_sync_reaches_only_ids_under_its_prefix(client):
    notes = [Document(id=name, text=name) for name in "abc"]
    for prefix in ("matter-1", "matter-10", None):
        await client.ingest("firm", notes, prefix=prefix)
    offered = [notes[0], Unreadable("b", "It is locked.", "b")]
    assert (await client.ingest("firm", offered, prefix="matter-1", sync=True)).deleted == 1
    assert (len(ids := await held(client)), "matter-1/c" in ids) == (8, False)


@pytest.mark.parametrize(("prefix", "cause"), [("", "empty"), ("/", "empty"), ("x" * 1001, "limit of 1,000")])
async def test_a_prefix_that_would_scope_nothing_is_refused(client, prefix, cause):
    with pytest.raises(InvalidArgument, match=cause):
        await client.ingest("firm", {"id": "a", "text": "a"}, prefix=prefix, sync=True)


@pytest.mark.parametrize("packed", [False, True])
async def test_a_sync_with_no_prefix_keeps_another_folder_s_documents(client, matters, packed):
    (matters / "jones" / "engagement.txt").unlink()
    smith, jones = (
        shutil.make_archive(matters / name, "zip", matters / name) if packed else matters / name
        for name in ("smith", "jones")
    )
    await client.ingest("firm", files(smith))
    report = await client.ingest("firm", files(jones), sync=True)
    assert (report.added, report.deleted, len(await held(client))) == (1, 0, 3)
    assert "It kept 2 that came from other folders" in report.refused[0].cause
    report = await client.ingest("firm", files(jones), sync=True, allow_takeover=True)
    assert report == IngestReport(unchanged=1, deleted=2)


async def test_a_folder_that_has_moved_is_still_synced(client, matters):
    await client.ingest("firm", files(matters / "smith"))
    moved = (matters / "smith").rename(matters / "closed")
    (moved / "will.txt").unlink()
    assert await client.ingest("firm", files(moved), sync=True) == IngestReport(unchanged=1, deleted=1)


@pytest.mark.parametrize("has_origins", [True, False], ids=["now", "as release 0.1.0 left them"])
async def test_a_sync_of_the_parent_folder_opens_nothing_unasked(client, matters, has_origins):
    (matters / "jones" / "engagement.txt").unlink()
    (matters / "rates.txt").write_text("Our rates are public.")
    for matter in ("smith", "jones"):
        documents = files(matters / matter, matter)
        for document in documents * (not has_origins):
            document.ClearField("origin")
        await client.ingest("firm", documents)
    before = await held(client)

    done = await leafscar(client.replica, "ingest", "firm", matters, "--sync", status=1)
    assert "smith/will.txt: It has readers as 'will.txt', and under this id would become public." in done.err
    assert await held(client) == before | {"rates.txt": []}

    report = await client.ingest("firm", files(matters), sync=True, allow_public=True)
    assert (report.added, report.deleted, len(report.notices), report.refused) == (3, 3, 3, [])


async def test_a_dry_run_lists_what_the_sync_then_does_and_records_nothing(site, client, matters):
    smith = matters / "smith"
    (smith / "same.txt").write_text("The same.")
    await client.ingest("firm", files(smith, "smith"), prefix="smith")
    (smith / "will.txt").rename(smith / "codicil.txt")
    (smith / "engagement.txt").write_text("New terms.")
    counting = "SELECT count(*) FROM events WHERE stream LIKE 'corpora/%%'"
    before, terms = site.sql(counting), {"prefix": "smith", "sync": True, "request_id": "tonight"}

    line = "ingest", "firm", smith, "--prefix", "smith", "--sync", "--dry-run", "--allow-public"
    done = await leafscar(client.replica, *line)
    assert [each.split() for each in done.out.splitlines()[1:5]] == [
        ["add", "smith/codicil.txt", "public"],
        ["update", "smith/engagement.txt", "public"],
        ["update", "smith/same.txt", "public"],
        ["delete", "smith/will.txt", "smith"],
    ]
    assert done.err.count("It loses its readers") == 2
    [told] = (await leafscar(client.replica, *line, "--json")).lines
    assert told["planned"][-1] == {"action": "delete", "id": "smith/will.txt", "readers": ["smith"]}

    foreseen = await client.ingest("firm", files(smith, "smith"), dry_run=True, **terms)
    assert site.sql(counting) == before
    foreseen.planned.clear()
    assert await client.ingest("firm", files(smith, "smith"), **terms) == foreseen == IngestReport(1, 1, 1, 1)


async def test_a_dry_run_makes_no_corpus(client):
    report = await client.ingest("firm", {"id": "a", "text": "a"}, dry_run=True, sync=True)
    assert report == IngestReport(added=1, planned=[Change("add", "a", ())])
    assert await client.corpora() == []


async def test_an_erased_document_in_a_synced_folder_is_reported_and_is_no_failure(client, matters):
    await client.ingest("firm", files(matters / "smith"))
    await client.replica.EraseDocument(corpus="firm", document_id="will.txt", reason="Asked for.")
    done = await leafscar(client.replica, "ingest", "firm", matters / "smith", "--sync")
    assert (done.out, done.err.startswith("Note: will.txt: It was erased.")) == ("firm: 1 unchanged.\n", True)
    assert list(await held(client)) == ["engagement.txt"]


async def test_what_a_reader_leaves_out_by_design_is_a_notice(client):
    hidden = Unreadable("a.xlsx", "A sheet is hidden.", "a.xlsx", partial=True, notice=True)
    report = await client.ingest("firm", [Document(id="a.xlsx", text="Fees"), hidden])
    assert report == IngestReport(added=1, notices=[("a.xlsx", "A sheet is hidden.")])
