"""An ingest does not delete, replace, strip or unrestrict documents by accident."""

import itertools
import json
import shutil
import unicodedata
import zipfile

import pytest

from leafscar.client import AsyncClient, Change, IngestReport
from leafscar.corpus.ingest import ingester
from leafscar.errors import InvalidArgument
from leafscar.readers import Unreadable, read_paths
from leafscar.v1.corpus_pb2 import Document
from tests.client.readers.files import pdf
from tests.client.readers.pdfs import drawn, lines, scanned
from tests.client.readers.test_scans import CLAUSE, needs_tesseract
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
    for document in documents if readers else ():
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


async def text_of(client, id_):
    return " ".join(chunk.passage.text for chunk in (await client.get_document("firm", id_)).chunks)


async def metadata_of(client, id_):
    return dict((await client.get_document("firm", id_)).document.metadata)


def jsonl(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return files(path)


def offer(kind, place, texts):
    """These texts, by id, as a source of one kind gives them."""
    place.mkdir(exist_ok=True)
    records = [{"id": id_, "text": text} for id_, text in texts.items()]
    if kind == "dicts":
        return records
    if kind == "JSONL":
        return jsonl(place / "export.jsonl", *records)
    for old in place.iterdir():
        old.unlink()
    for name, text in texts.items():
        (place / name).write_text(text)
    return files(place if kind == "folder" else sorted(place.iterdir()))


PAIRS = [
    pair
    for pair in itertools.product(("folder", "lone files", "JSONL", "dicts"), repeat=2)
    if pair != ("dicts",) * 2
]


@pytest.fixture
def as_released(monkeypatch):
    """Stores documents as release 0.1.0 or 0.2.0 did: with no owner, and an origin only for 0.2.0's files."""
    added = ingester._added

    async def store(client, release, documents):
        def without_owner(*arguments):
            fact = added(*arguments)
            origin = fact.content.origin
            fact.ClearField("owner")
            fact.content.ClearField("file_fields")
            if release == "0.1.0" or not origin.file or origin.line:
                fact.content.ClearField("origin")
            else:
                origin.CopyFrom(type(origin)(folder=origin.folder, file=origin.file))
            return fact

        with monkeypatch.context() as patch:
            patch.setattr(ingester, "_added", without_owner)
            assert not (await client.ingest("firm", documents)).refused

    return store


async def test_no_source_replaces_or_deletes_another_s_documents_unasked(client, tmp_path):
    for number, (first, second) in enumerate(PAIRS):
        prefix, theirs = f"pair-{number}", {"engagement.txt": "For smith.", "will.txt": "A will."}
        await client.ingest("firm", offer(first, tmp_path / f"a{number}", theirs), prefix=prefix)
        ours = offer(second, tmp_path / f"b{number}", {"engagement.txt": "For jones."})
        report = await client.ingest("firm", ours, prefix=prefix, sync=True)
        assert (report.updated, report.deleted) == (0, 0), (first, second)
        assert "--allow-takeover" in report.refused[0].cause
        assert await text_of(client, f"{prefix}/engagement.txt") == "For smith."

        report = await client.ingest("firm", ours, prefix=prefix, allow_takeover=True)
        assert (report.updated, "another source" in report.notices[0].cause) == (1, True)
        report = await client.ingest("firm", ours, prefix=prefix, sync=True)
        assert (report.unchanged, report.deleted, report.refused) == (1, 0, [])
        assert (
            f"It kept 1 that this source is not known to have put there, such as '{prefix}/will.txt'"
            in str(report.notices[0])
        )


@pytest.mark.parametrize("kind", ["folder", "JSONL", "dicts"])
async def test_a_sync_deletes_what_its_own_source_put_there(client, tmp_path, kind):
    await client.ingest("firm", offer(kind, tmp_path / "a", {"a.txt": "Rain.", "b.txt": "Snow."}))
    report = await client.ingest("firm", offer(kind, tmp_path / "a", {"a.txt": "Hail."}), sync=True)
    assert report == IngestReport(updated=1, deleted=1)


@pytest.mark.parametrize("readers", [["smith"], ["jones"], []])
async def test_a_second_folder_is_refused_whatever_the_readers(client, matters, readers):
    await client.ingest("firm", files(matters / "smith", "smith"))
    options = [part for reader in readers for part in ("--readers", reader)]
    line = "ingest", "firm", matters / "jones", *options, "--allow-public"
    done = await leafscar(client.replica, *line, status=1)
    assert done.err.startswith("engagement.txt: A document with this id came from another source")
    assert await text_of(client, "engagement.txt") == "We act for smith."

    report = await client.ingest("firm", files(matters / "jones", *readers), allow_takeover=True)
    assert (await held(client))["engagement.txt"] == (readers or ["smith"])
    assert bool(report.refused) == (not readers)


async def test_a_file_and_its_folder_are_one_source_but_the_file_s_sync_deletes_nothing(client, matters):
    smith = matters / "smith"
    await client.ingest("firm", files(smith / "will.txt"))
    assert await client.ingest("firm", files(smith)) == IngestReport(added=1, unchanged=1)
    (smith / "will.txt").write_text("A codicil.")
    report = await client.ingest("firm", files(smith / "will.txt"), sync=True)
    assert (report.updated, report.deleted, report.refused) == (1, 0, [])
    (smith / "will.txt").unlink()
    assert await client.ingest("firm", files(smith), sync=True) == IngestReport(unchanged=1, deleted=1)
    assert await client.replica.problems() == []


async def test_a_folder_s_readers_do_not_replace_those_that_one_of_its_files_was_given(client, matters):
    await client.ingest("firm", files(matters / "smith", "staff"))
    await client.ingest("firm", files(matters / "smith" / "will.txt", "partners"))
    [refusal] = (await client.ingest("firm", files(matters / "smith", "staff"), sync=True)).refused
    assert (refusal.source, (await held(client))["will.txt"]) == ("will.txt", ["partners"])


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
    assert (report.refused, "It kept 2 " in report.notices[0].cause) == ([], True)
    await client.ingest("firm", {"id": "from the API", "text": "It outlasts a takeover."})
    report = await client.ingest("firm", files(jones), sync=True, allow_takeover=True)
    assert (report.deleted, list(await held(client))[1:]) == (2, ["from the API"])


async def test_a_folder_that_has_moved_is_still_synced(client, matters):
    await client.ingest("firm", before := files(matters / "smith"))
    if not before[0].origin.inode:
        pytest.skip("This file system keeps no times of birth")
    moved = (matters / "smith").rename(matters / "closed")
    (moved / "will.txt").unlink()
    (moved / "engagement.txt").write_text("We no longer act for smith.")
    assert await client.ingest("firm", files(moved), sync=True) == IngestReport(updated=1, deleted=1)


async def test_a_copy_of_a_folder_takes_nothing_over_until_it_is_told_to(site, client, matters):
    for name in "abcdef":
        (matters / "smith" / f"{name}.txt").write_text(f"Template {name}.")
    await client.ingest("firm", files(matters / "smith"))
    copied = shutil.copytree(matters / "smith", matters / "brown")
    (copied / "will.txt").unlink()
    for _ in range(2):
        report = await client.ingest("firm", files(copied), sync=True)
        assert (report.unchanged, report.deleted, report.refused[0].source) == (7, 0, "Sync")

    assert await client.ingest("firm", files(copied), allow_takeover=True) == IngestReport(unchanged=7)
    assert site.sql("SELECT count(*) FROM versions") == [(8,)]
    (copied / "a.txt").unlink()
    (copied / "b.txt").write_text("Filled in.")
    report = await client.ingest("firm", files(copied), sync=True)
    assert (report.updated, report.deleted, report.refused) == (1, 1, [])
    assert await client.replica.problems() == []


@pytest.mark.parametrize("kind", ["folder", "JSONL"])
async def test_a_sync_claims_the_unchanged_documents_of_an_earlier_release(
    client, tmp_path, as_released, kind
):
    texts = {"same.txt": "Rain.", "edited.txt": "Snow.", "gone.txt": "Hail."}
    await as_released(client, "0.1.0", offer(kind, tmp_path / "a", texts))
    await as_released(client, "0.1.0", [{"id": "note", "text": "From the API."}])
    now = offer(kind, tmp_path / "a", {"same.txt": "Rain.", "edited.txt": "Sleet."})
    report = await client.ingest("firm", now, sync=True)
    assert (report.unchanged, report.updated, report.deleted) == (1, 0, 0)
    assert "ingest once with --allow-takeover and without --sync" in report.refused[0].cause

    assert await client.ingest("firm", now, allow_takeover=True) == IngestReport(updated=1, unchanged=1)
    report = await client.ingest("firm", offer(kind, tmp_path / "a", {"edited.txt": "Fog."}), sync=True)
    assert (report.updated, report.deleted, report.refused) == (1, 1, [])
    report = await client.ingest("firm", {"id": "note", "text": "Edited by the API."}, sync=True)
    assert (report.updated, sorted(await held(client))) == (1, ["edited.txt", "gone.txt", "note"])
    assert await client.replica.problems() == []


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
async def test_the_api_does_not_replace_an_earlier_release_s_file(client, matters, as_released, release):
    await as_released(client, release, files(matters / "smith"))
    report = await client.ingest("firm", {"id": "will.txt", "text": "Another will."}, sync=True)
    assert (report.updated, report.deleted, report.refused[0].source) == (0, 0, "will.txt")


async def test_a_folder_of_release_0_2_0_is_synced_and_guarded_as_it_stands(client, matters, as_released):
    smith = matters / "smith"
    await as_released(client, "0.2.0", files(smith, "smith"))
    (smith / "new.txt").write_text("A new letter.")
    assert len((await client.ingest("firm", files(smith / "new.txt"))).refused) == 1
    await client.replica.EraseDocument(corpus="firm", document_id="will.txt", reason="Asked for.")
    (smith / "engagement.txt").unlink()
    report = await client.ingest("firm", files(smith, "smith"), sync=True)
    assert (report.added, report.deleted, report.refused) == (1, 1, [])
    assert await client.replica.problems() == []


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", None])
async def test_a_sync_of_the_parent_folder_opens_nothing_unasked(client, matters, as_released, release):
    (matters / "jones" / "engagement.txt").unlink()
    for matter in ("smith", "jones"):
        documents = files(matters / matter, matter)
        await (as_released(client, release, documents) if release else client.ingest("firm", documents))
    before = await held(client)

    done = await leafscar(client.replica, "ingest", "firm", matters, "--sync", status=1)
    assert "smith/will.txt: Its file has readers under another id" in done.err
    assert await held(client) == before
    if release != "0.1.0":
        report = await client.ingest("firm", files(matters, "jones"))
        assert [each.source for each in report.refused] == ["smith/engagement.txt", "smith/will.txt"]
    assert not (await client.ingest("firm", files(matters), allow_public=True)).refused
    assert (await held(client))["smith/will.txt"] == []


@pytest.mark.parametrize("old_files", ["there", "copied", "gone", "deleted", "erased"])
async def test_a_restricted_folder_s_new_file_needs_readers(client, matters, old_files):
    smith = matters / "smith"
    await client.ingest("firm", files(smith, "smith"))
    if old_files == "copied":
        smith = shutil.copytree(smith, matters / "copy")
    for path in [] if old_files in ("there", "copied") else list(smith.iterdir()):
        path.unlink()
        if old_files == "deleted":
            await client.delete_documents("firm", path.name)
        if old_files == "erased":
            await client.replica.EraseDocument(corpus="firm", document_id=path.name, reason="Asked for.")
    before = await held(client)
    (smith / "advice.txt").write_text("Settle.")
    report = await client.ingest("firm", files(smith), sync=True)
    assert report.refused[0].source == "advice.txt"
    assert "its folder have readers" in report.refused[0].cause
    assert await held(client) == before
    assert (await client.ingest("firm", files(smith), allow_public=True)).added == 1


@pytest.mark.parametrize("as_file", [True, False], ids=["JSONL", "dicts"])
async def test_a_record_with_no_readers_is_refused_only_where_all_others_have_them(client, tmp_path, as_file):
    def given(*records):
        return jsonl(tmp_path / "export.jsonl", *records) if as_file else list(records)

    secret, open_ = {"id": "a", "text": "Rain.", "readers": ["hr"]}, {"id": "b", "text": "Snow."}
    await client.ingest("closed", given(secret), sync=True)
    assert (await client.ingest("closed", given(secret, open_), sync=True)).refused[0].source == "b"
    assert await client.ingest("mixed", given(open_, secret), sync=True) == IngestReport(added=2)
    more = given(open_, secret, {"id": "c", "text": "Hail."})
    assert await client.ingest("mixed", more, sync=True) == IngestReport(added=1, unchanged=2)


async def test_a_line_that_loses_its_readers_does_not_get_the_command_s(client, tmp_path):
    await client.ingest(
        "firm", jsonl(path := tmp_path / "a.jsonl", {"id": "a", "text": "Rain.", "readers": ["hr"]})
    )
    jsonl(path, {"id": "a", "text": "Rain."})
    done = await leafscar(client.replica, "ingest", "firm", path, "--readers", "staff", status=1)
    assert ("named its readers before" in done.err, await held(client)) == (True, {"a": ["hr"]})


async def test_doubt_about_readers_refuses_the_document(client, tmp_path):
    doubts = [
        *(
            {name: ["hr"]}
            for name in ("reader", "ACL", "deny", "groups", "allowedGroups", "visible_to", "raeders")
        ),
        *({"readers": value} for value in (None, "", "hr,legal", [""], [" "], [None], list("legal"))),
        {"readers": ["hr"], "Readers": []},
        {"readers": ["hr"], "blocked": ["ines"]},
        {"extra": {"permissions": ["hr"]}},
        {"metadata": {"readers": ["hr"]}},
        {"metadata": {"Readers": ["hr"]}, "readers": ["staff"]},
    ]
    records = [{"id": str(number), "text": "Rain."} | doubt for number, doubt in enumerate(doubts)]
    honest = {
        "_id": "ok",
        "title": "",
        "text": "Sun.",
        "url": "x",
        "author": "y",
        "headers": {},
        "metadata": {},
    }
    for name, given in (
        ("dicts", [*records, honest]),
        ("lines", jsonl(tmp_path / "a.jsonl", *records, honest)),
    ):
        report = await client.ingest(name, given)
        assert [each.id for each in await client.documents(name)] == ["ok"]
        assert ["reader" in each.cause for each in report.refused] == [True] * len(doubts)

    (tmp_path / "b.jsonl").write_text('{"id": "a", "text": "Rain.", "readers": ["hr"], "readers": []}')
    given = [Document(id="b", text="Rain.", readers="legal"), *files(tmp_path / "b.jsonl")]
    twice, letters = (await client.ingest("firm", given)).refused
    assert ("one list" in twice.cause, "readers=['legal']" in letters.cause) == (True, True)


@pytest.mark.parametrize(("name", "cause"), [("", "is empty"), ("hr,legal", "repeat --readers")])
async def test_readers_that_name_no_one_group_stop_the_command(client, matters, name, cause):
    done = await leafscar(client.replica, "ingest", "firm", matters, "--readers", name, status=1)
    assert (cause in done.err, await client.corpora()) == (True, [])


async def test_metadata_that_was_given_stays_and_the_file_s_own_follows_the_file(client, tmp_path):
    def write(year, **more):
        (tmp_path / "in" / "a.eml").write_text(f"From: a{year}@example.com\nSubject: Fees\n\nDue in {year}.")
        jsonl(tmp_path / "in" / "b.jsonl", {"id": "b", "text": "Rain.", "metadata": {"year": year, **more}})

    (tmp_path / "in").mkdir()
    write(2020, draft=True, kind="its own")
    line = "ingest", "firm", tmp_path / "in"
    await leafscar(client.replica, *line, "--metadata", "matter=smith", "--metadata", "kind=memo")
    assert await client.ingest("firm", files(tmp_path / "in")) == IngestReport(unchanged=2)

    write(2021, kind="its own")
    await leafscar(client.replica, *line, "--metadata", "matter=jones")
    assert await client.ingest("firm", files(tmp_path / "in")) == IngestReport(unchanged=2)
    assert await metadata_of(client, "b") == {"year": 2021, "matter": "jones", "kind": "memo"}
    mail = await metadata_of(client, "a.eml")
    assert (mail["from"], mail["matter"], mail["kind"]) == ("a2021@example.com", "jones", "memo")

    assert (await leafscar(client.replica, *line, "--clear-metadata")).out == "firm: 2 updated.\n"
    assert await metadata_of(client, "b") == {"year": 2021, "kind": "its own"}
    assert sorted(await metadata_of(client, "a.eml")) == ["format", "from"]


async def test_a_dict_with_no_metadata_keeps_what_it_had(client):
    for given, clear, left in (
        ({"metadata": {"a": 1, "b": 2}}, False, {"a": 1, "b": 2}),
        ({"text": "Snow."}, False, {"a": 1, "b": 2}),
        ({"metadata": {"a": 3}}, False, {"a": 3}),
        ({}, True, {}),
    ):
        await client.ingest("firm", {"id": "a", "text": "Rain."} | given, clear_metadata=clear)
        assert await metadata_of(client, "a") == left


@needs_tesseract
async def test_an_ingest_without_ocr_loses_no_scanned_page(client, tmp_path):
    def write(typed):
        (tmp_path / "a.pdf").write_bytes(drawn(lines(typed, y=700), scanned(CLAUSE)))

    write("The first page is typed.")
    await client.ingest("firm", read_paths(tmp_path / "a.pdf", ocr=True))
    report = await client.ingest("firm", read_paths(tmp_path / "a.pdf"))
    assert (report.unchanged, "keeps the text that OCR read" in report.notices[0].cause) == (1, True)
    write("The first page has changed.")
    report = await client.ingest("firm", read_paths(tmp_path / "a.pdf"))
    assert (report.updated, "has text from OCR" in report.refused[-1].cause) == (0, True)
    assert "contaminated barley" in await text_of(client, "a.pdf")
    assert await client.ingest("firm", read_paths(tmp_path / "a.pdf", ocr=True)) == IngestReport(updated=1)


@pytest.mark.parametrize("leaves_mount_point", [False, True])
async def test_a_sync_keeps_what_lies_behind_a_lost_link(client, matters, leaves_mount_point):
    (matters / "smith" / "share").symlink_to(matters / "jones")
    await client.ingest("firm", files(matters / "smith"))
    (matters / "jones").rename(matters / "away")
    if leaves_mount_point:
        (matters / "jones").mkdir()
    report = await client.ingest("firm", read_paths(matters / "smith", processes=0), sync=True)
    assert (report.deleted, "Nothing was deleted" in report.refused[-1].cause) == (0, True)


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
async def test_a_name_in_another_unicode_form_is_the_same_document(client, tmp_path, forms):
    first, second = (unicodedata.normalize(form, "Kündigung.txt") for form in forms)
    await client.ingest("firm", offer("folder", tmp_path / "a", {first: "Notice."}))
    report = await client.ingest("firm", offer("folder", tmp_path / "a", {second: "Withdrawn."}), sync=True)
    assert (report, list(await held(client))) == (IngestReport(updated=1), [first])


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
    assert told["planned"][-1] == {
        "action": "delete",
        "id": "smith/will.txt",
        "readers": ["smith"],
        "denied": [],
    }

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
    assert (done.out, done.err.startswith("Note: will.txt: It was erased")) == ("firm: 1 unchanged.\n", True)
    assert list(await held(client)) == ["engagement.txt"]


async def test_what_a_reader_leaves_out_by_design_is_a_notice(client):
    hidden = Unreadable("a.xlsx", "A sheet is hidden.", "a.xlsx", partial=True, notice=True)
    report = await client.ingest("firm", [Document(id="a.xlsx", text="Fees"), hidden])
    assert report == IngestReport(added=1, notices=[("a.xlsx", "A sheet is hidden.")])


async def test_a_subfolder_or_a_copy_of_a_restricted_folder_is_not_made_public(client, matters):
    await client.ingest("firm", files(matters / "smith", "smith"), prefix="smith")
    shutil.copytree(matters / "smith", matters / "copy")
    (deep := matters / "smith" / "letters" / "2026").mkdir(parents=True)
    (deep / "offer.txt").write_text("An offer.")
    for folder, cause in ((deep, "its folder have readers"), (matters / "copy", "same name and text")):
        report = await client.ingest("firm", files(folder), prefix=folder.name)
        assert (report.added, {cause in each.cause for each in report.refused}) == (0, {True})
    assert (await client.ingest("firm", files(deep), prefix="2026", allow_public=True)).added == 1
    (deep / "notice.txt").write_text("A notice.")
    assert (await client.ingest("firm", files(deep), prefix="2026")).added == 1


async def test_a_parent_folder_does_not_give_a_matter_s_new_file_to_other_readers(client, matters):
    for matter in ("smith", "jones"):
        await client.ingest("firm", files(matters / matter, matter), prefix=matter)
        (matters / matter / "new.txt").write_text(f"News of {matter}.")
    await client.ingest("firm", files(matters, "jones"))
    now = await held(client)
    assert (now["jones/new.txt"], "smith/new.txt" in now) == (["jones"], False)


async def test_a_corpus_that_is_made_again_does_not_open_its_restricted_files(client, matters):
    await client.ingest("firm", files(matters / "smith", "smith"))
    await client.delete_corpus("firm")
    report = await client.ingest("firm", files(matters / "smith"))
    assert (report.added, len(report.refused)) == (0, 2)


async def test_a_file_that_was_renamed_behind_its_manifest_is_not_deleted(client, matters, tmp_path):
    (manifest := tmp_path / "m.csv").write_text("path,readers\nengagement.txt,smith\nwill.txt,smith\n")
    await client.ingest("firm", read_paths(matters / "smith", manifest=manifest, processes=0), sync=True)
    (matters / "smith" / "will.txt").rename(matters / "smith" / "testament.txt")
    report = await client.ingest(
        "firm", read_paths(matters / "smith", manifest=manifest, processes=0), sync=True
    )
    assert "lack of readers" in report.refused[-1].cause and "will.txt" in await held(client)


@pytest.mark.parametrize("name", ["will.pdf", "will.zip"])
async def test_a_file_that_cannot_be_read_still_gets_narrower_readers_and_walls(client, tmp_path, name):
    (folder := tmp_path / "files").mkdir()
    with zipfile.ZipFile(folder / "will.zip", "w") as archive:
        archive.writestr("a.txt", "The will of Smith.")
    (folder / "will.pdf").write_bytes(pdf(["The will of Smith."]))
    next(each for each in folder.iterdir() if each.name != name).unlink()

    async def sync(readers, denied=""):
        (manifest := tmp_path / "m.csv").write_text(f"path,readers,denied\n{name},{readers},{denied}\n")
        report = await client.ingest("firm", read_paths(folder, manifest=manifest, processes=0), sync=True)
        [document] = await client.documents("firm")
        return report.updated, document.readers, document.denied, await text_of(client, document.id)

    await sync("legal;interns")
    good = (folder / name).read_bytes()
    (folder / name).write_bytes(good[:60])
    assert await sync("legal;interns;sales") == (0, ["legal", "interns"], [], "The will of Smith.")
    assert await sync("legal;sales", "user:omar") == (1, ["legal"], ["user:omar"], "The will of Smith.")
    assert await sync("public") == (0, ["legal"], ["user:omar"], "The will of Smith.")
    (folder / name).write_bytes(good)
    assert await sync("legal;sales", "user:omar") == (
        1,
        ["legal", "sales"],
        ["user:omar"],
        "The will of Smith.",
    )


async def test_a_name_in_a_replaced_url_is_found_and_erased_with_its_old_version(client, matters, tmp_path):
    for url in ("https://dms.example/Tariq%20Velloso", "https://dms.example/1"):
        (manifest := tmp_path / "m.csv").write_text(f"path,url\nwill.txt,{url}\n")
        await client.ingest("firm", read_paths(matters / "smith" / "will.txt", manifest=manifest))
    assert "will.txt" in (await leafscar(client.replica, "audit", "find", "Tariq Velloso")).out
    await leafscar(
        client.replica, "erase", "firm", "will.txt", "--old-versions", "--reason", "Asked", "--yes"
    )
    assert "will.txt" not in (await leafscar(client.replica, "audit", "find", "Tariq Velloso")).out
    assert (await client.get_document("firm", "will.txt")).document.source.url == "https://dms.example/1"
