"""From a file to its citation and its proof, and a sync that reads only what has changed."""

import hashlib
import json
import os
import zipfile

import pytest

from leafscar.readers import files, read_paths
from leafscar.readers.documents import Single
from leafscar.v1.corpus_pb2 import Document
from tests.client.readers.files import pdf
from tests.support.cli import leafscar

LEASE = pdf(["A cover page.", "The rent is 40 pounds a week."])


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "lease.pdf").write_bytes(LEASE)
    (folder / "rota.txt").write_text("The rota changes on Mondays.")
    with zipfile.ZipFile(folder / "old.zip", "w") as archive:
        archive.writestr("keys.txt", "Keys hang by the door.")
    return folder


@pytest.fixture
def sync(admin, folder, monkeypatch):
    """Gives the report, with the ids of the files that were parsed as its `parsed`."""
    parsed, read = [], Single.read
    monkeypatch.setattr(Single, "read", lambda self: parsed.append(self.name) or read(self))

    async def run(terms=(), **options):
        parsed.clear()
        report = await admin.ingest(
            "firm", read_paths(folder, processes=0, **options), sync=True, **dict(terms)
        )
        report.parsed = sorted(parsed)
        return report

    return run


async def test_a_sync_parses_only_what_has_changed(admin, folder, sync, monkeypatch):
    assert len((await sync()).parsed) == 3
    os.utime(folder / "lease.pdf")
    again = await sync()
    assert (again.parsed, again.unchanged, again.refused) == ([], 3, [])

    was = (rota := folder / "rota.txt").stat()
    rota.write_text("The rota changes on Fridays.")
    os.utime(rota, ns=(was.st_atime_ns, was.st_mtime_ns))  # The same size and time.
    (folder / "old.zip").unlink()
    changed = await sync()
    assert (changed.parsed, changed.updated, changed.unchanged, changed.deleted) == (["rota.txt"], 1, 1, 1)

    await admin.delete_documents("firm", ["rota.txt"])
    assert (await sync()).parsed == ["rota.txt"]
    for options in ({"readers": "legal"}, {"readers": "legal", "denied": "user:omar"}):
        assert (await sync(**options)).updated == 2

    monkeypatch.setattr(files, "reader_name", lambda ocr: "a later reader")
    later = await sync(**options)
    assert (len(later.parsed), later.unchanged) == (2, 2)
    assert (await sync(**options)).parsed == []
    assert await admin.replica.problems() == []


async def test_a_document_that_its_caller_changed_is_not_passed_over(admin, folder, sync):
    documents = list(read_paths(folder, processes=0))
    documents[-1].text = "Not what the file says."
    await admin.ingest("firm", documents)
    assert (await sync()).updated == 1


async def test_what_could_not_be_read_of_a_file_is_reported_once(admin, folder, sync):
    (folder / "mixed.pdf").write_bytes(pdf(["A typed page.", None]))
    first = await sync()
    assert first.added == 4 and "--ocr" in first.refused[0].cause
    for terms in ({}, {"allow_takeover": True}):  # The second parses every file.
        again = await sync(terms)
        assert (again.unchanged, again.refused) == (4, [])


async def test_other_bytes_with_the_same_text_store_no_passage_and_make_no_answer_stale(
    admin, site, folder, sync
):
    await sync()
    before = await admin.search("firm", "weekly rent", policy="single-pass")
    await admin.record_answer(before.name, "Forty pounds.", [before.results[0].chunk_id])
    passages = site.sql("SELECT count(*) FROM passages")
    (folder / "lease.pdf").write_bytes(resaved := LEASE + b"\n")
    assert (await sync()).updated == 1
    after = await admin.search("firm", "weekly rent", policy="single-pass")
    assert after.results[0].source.sha256 == hashlib.sha256(resaved).hexdigest()
    assert (await admin.get_run(before.name)).results[0].source.sha256 == hashlib.sha256(LEASE).hexdigest()
    assert site.sql("SELECT count(*) FROM passages") == passages
    assert not (await admin.replica.ListStaleAnswers(corpus="firm")).ListFields()


@pytest.mark.parametrize("kind", ["bundle", "package"])
async def test_an_export_verifies_against_the_file_and_against_no_other(
    admin, site, folder, sync, tmp_path, kind
):
    await sync()
    run = await admin.search("firm", "weekly rent", policy="single-pass", top_k=1)
    exported = b"\n".join(await admin.replica.bundle(run.name, everything_read=False))
    if kind == "package":
        exported = (await admin.replica.package(corpus="firm")).read()
    (export := tmp_path / "export").write_bytes(exported)
    line = "verify", export, "--key", site.keys.signer.verifier_key, "--original"
    assert (
        "is the original of 1 passage of lease.pdf (page 2)"
        in (await leafscar(None, *line, folder / "lease.pdf")).out
    )
    [summary] = (await leafscar(None, *line, folder / "lease.pdf", "--json")).lines
    assert summary["originalChunks"] == [run.results[0].chunk_id]

    (other := tmp_path / "lease.pdf").write_bytes(LEASE[:-1] + b" ")
    assert hashlib.sha256(LEASE).hexdigest() in (await leafscar(None, *line, other, status=1)).err
    assert "No passage here came from" in (await leafscar(None, *line, folder / "rota.txt", status=1)).err
    if kind == "bundle":
        assert hashlib.sha256((folder / "rota.txt").read_bytes()).hexdigest().encode() not in exported
        export.write_bytes(
            exported.replace(
                *(hashlib.sha256(each).hexdigest().encode() for each in (LEASE, other.read_bytes()))
            )
        )
        assert "does not match" in (await leafscar(None, *line, other, status=1)).err


async def test_a_page_links_to_the_original_only_over_http(admin, site, tmp_path):
    urls = {"a": 'https://example.com/a.pdf?x="1"', "b": "javascript:alert(1)"}
    pages = [{"start": 0, "page": 3}]
    await admin.ingest(
        "firm",
        [Document(id=k, text=f"Rent {k}.", sections=pages, source={"url": v}) for k, v in urls.items()],
    )
    run = await admin.search("firm", "rent", policy="single-pass")
    await leafscar(admin.replica, "audit", "report", run.name, "-o", page := tmp_path / "run.html")
    assert 'href="https://example.com/a.pdf?x=&#34;1&#34;#page=3"' in page.read_text()
    assert "javascript:alert" in page.read_text() and 'href="javascript' not in page.read_text()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"sha256": "AB" * 32}, "lower-case hex"),
        ({"url": "lease.pdf"}, "a whole one"),
        ({"url": "https://example.com/\n"}, "a whole one"),
        ({"url": "smb://me:secret@host/a"}, "password"),
        ({"modify_time": {"seconds": 1 << 50}}, "not a time"),
    ],
)
async def test_a_malformed_source_is_refused(shared_replica, source, cause):
    [outcome] = (await shared_replica.ingest({"a": {"text": "Rent.", "source": source}})).outcomes
    assert cause in outcome.cause


async def test_a_url_and_metadata_stay_until_they_are_cleared(admin, folder, sync, tmp_path):
    async def described(manifest=None, **terms):
        if manifest:
            rows = (
                f"path,readers,url,client\nlease.pdf,public,{manifest}\nrota.txt,public,,\nold.zip,public,,\n"
            )
            (manifest := tmp_path / "m.csv").write_text(rows)
        await sync(terms, manifest=manifest)
        document = (await admin.get_document("firm", "lease.pdf")).document
        return document.source.url, dict(document.metadata).get("client")

    assert await described("https://example.com/1,Smith") == ("https://example.com/1", "Smith")
    (folder / "lease.pdf").write_bytes(pdf(["The rent is 50 pounds a week."]))
    assert await described() == ("https://example.com/1", "Smith")
    assert await described("https://example.com/2,") == ("https://example.com/2", None)
    assert await described(clear_metadata=True) == ("", None)


async def test_a_source_is_withheld_found_and_erased_with_its_text(admin, site):
    source = {"sha256": "ab" * 32, "url": "https://example.com/Zyxwvut/will.pdf"}
    await admin.ingest(
        "firm", Document(id="will", text="The will.", readers=["legal"], source=source, fingerprint="cd")
    )
    run = await admin.on_behalf_of("ines", ["legal"]).search("firm", "will", policy="single-pass")
    auditor, corpus = await admin.replica.user("auditor", "audit"), await admin.get_corpus("firm")
    seen = [
        await auditor.ListVersions(corpus="firm", document_id="will"),
        await auditor.ListStream(stream=corpus.resource_name),
        await auditor.DescribeRun(run=run.name),
        await auditor.bundle(run.name),
    ]
    assert "Zyxwvut" not in str(seen) and "abab" not in str(seen)
    assert [
        each.document_id
        for each in await admin.replica.parts("item", "FindText", corpus="firm", text="Zyxwvut")
        if each.version
    ] == ["will"]

    await admin.replica.EraseDocument(corpus="firm", document_id="will", reason="A request.")
    assert site.sql("SELECT fingerprint FROM originals") == [("",)]
    assert not site.sql("SELECT FROM contents WHERE position('abab' IN body) > 0")
    assert "originals" not in json.loads((await admin.replica.bundle(run.name))[0])
    assert await admin.replica.problems() == []
