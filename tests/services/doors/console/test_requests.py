"""An officer's requests, none of which needs a terminal."""

import io
from zipfile import ZipFile

import pytest

from leafscar import errors
from leafscar.ledger import Keyring
from tests.support.web import browsing

CONFIRMED = {"reason": "Request 114", "understood": "on"}


def is_stored(site, text):
    return bool(site.sql("SELECT FROM contents WHERE position(convert_to(%s, 'UTF8') IN body) > 0", text))


async def test_an_erasure_of_what_is_held_or_is_not_there_is_plainly_refused(site, replica):
    hold = await replica.PlaceHold(corpus="firm", document_id="chair", reason="Okafor v Harbourline")
    async with browsing(await replica.user("officer", "records", corpus="*")) as reader:
        for text in ("Zyxwvut", "Nobody Atall") * 2:
            await reader.get("/requests", text=text)
            page = await reader.get("/requests/erase", text=text)
            assert "Nothing can be erased" in page.text and "Erase for good" not in page.text
        held = await reader.get("/requests/erase", text="Zyxwvut")
        assert hold.hold_id in held.link("Okafor v Harbourline")
    assert not is_stored(site, "Nobody Atall")
    for text in ("Zyxwvut", "Nobody Atall"):
        await replica.EraseFound(text=text, reason="114")
    assert not (await replica.ListErasures()).erasures


async def test_a_finished_erasure_can_be_reloaded_and_shared_and_its_name_never_comes_back(site, replica):
    async with browsing(await replica.user("officer", "records", "audit", corpus="*")) as reader:
        assert [
            "Found in 1 place" in (await reader.get("/requests", text="Zyxwvut")).text for _ in range(3)
        ] == [True] * 3
        preview = await reader.get("/requests/erase", text="Zyxwvut")
        done = await reader.submit(preview, "/erase", **CONFIRMED)
        assert "The erasure is done" in done.text and (await reader.get(done.url.path_qs)).text == done.text
        again = await reader.submit(preview, "/erase", **CONFIRMED)
        assert "had been sent before" in again.text and again.rows == done.rows
        for _ in range(3):
            assert "Nothing holds that text" in (await reader.get("/requests", text="Zyxwvut")).text
            assert (
                "Nothing was found" in (await reader.get("/requests/erase", text="Zyxwvut", what="user")).text
            )
            assert "No run matches" in (await reader.get("/", user="Zyxwvut", words="Zyxwvut")).text
            await reader.get("/export", 400, words="Zyxwvut")
    assert not is_stored(site, "Zyxwvut")
    async with browsing(replica) as colleague:
        assert (await colleague.get(done.url.path_qs)).rows == done.rows


async def test_look_ups_that_alone_still_hold_a_name_can_be_erased(site, replica):
    await replica.FindText(text="Zyxwvut")
    await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    async with browsing(replica) as reader:
        assert (
            "only in the terms of 1 earlier look-up" in (await reader.get("/requests", text="Zyxwvut")).text
        )
        await reader.submit(await reader.get("/requests/erase", text="Zyxwvut"), "/erase", **CONFIRMED)
    assert not is_stored(site, "Zyxwvut")


@pytest.mark.parametrize("wrong", ["A search", "other", "The user name"])
async def test_any_item_can_be_left_out_and_a_ticked_box_never_erases_it(replica, wrong):
    await replica.ingest({"other": "Another Quill entirely.", "right": "Our Quill."})
    await replica.ingest({"menu": "Soup."}, corpus="canteen")
    await replica.acting_for("quill").search("Does Quill like soup?", corpus="canteen")
    async with browsing(replica) as reader:
        preview = await reader.get("/requests/erase", text="Quill")
        [key] = preview.tree.xpath("//tr[starts-with(normalize-space(td[2]), $w)]//input/@value", w=wrong)
        changed = await reader.submit(preview, "/erase", 409, leave_out=key, **CONFIRMED)
        assert "Erase 3 items" in changed.text and changed.value("reason") == "Request 114"
        assert not (await replica.ListErasures()).erasures
        await reader.submit(changed, "/erase", understood="on")
        [left] = (await reader.get("/requests", text="Quill")).rows
    assert left[1].startswith(wrong)


async def test_an_item_that_is_left_out_but_loses_text_with_another_says_so(replica):
    for text in ("Quill, at first.", "Quill, later."):
        await replica.ingest({"memo": text})
    run = await replica.search("Quill")
    async with browsing(replica) as reader:
        page = await reader.get(f"/requests/erase?text=Quill&leave_out=versions/7&leave_out={run.name}")
    assert page.text.count("left out, but loses text") == 2


async def test_holds_go_where_chosen_and_have_authors_and_a_history(replica):
    await replica.ingest({"memo": "Another firm's."}, corpus="second")
    officer = await replica.user("officer", "records", corpus="*")
    async with browsing(officer) as reader:
        form = await reader.get((await reader.get("/requests/holds", corpus="firm")).link("Place a hold"))
        for number in range(3):
            placed = await reader.submit(
                form, "/new", corpus="second", document="memo", reason=f"Case {number}"
            )
        assert "Release the hold" not in placed.text and not (await replica.ListHolds(corpus="firm")).holds
    async with browsing(replica) as reader:
        page = await reader.submit(await reader.get(placed.url.path_qs), "/release", reason="Settled")
        assert [row[1:] for row in page.rows] == [
            ["Placed", "key:officer", "Case 2"],
            ["Released", "admin", "Settled"],
        ]
        assert [(row[1], *row[3:]) for row in (await reader.get("/requests/holds")).rows] == [
            ("Case 2", "second", "key:officer", "released"),
            ("Case 1", "second", "key:officer", "in force"),
            ("Case 0", "second", "key:officer", "in force"),
        ]
    first = await replica.ListHolds(page_size=1)
    assert [hold.reason for hold in (await replica.ListHolds(page_token=first.next_page_token)).holds] == [
        "Case 0"
    ]


@pytest.mark.parametrize("covered", [{"document_id": "chair"}, {"runs": {"users": ["Zyxwvut"]}}])
async def test_a_released_hold_whose_subject_was_erased_is_not_shown_as_on_everything(replica, covered):
    hold = await replica.PlaceHold(corpus="firm", reason="Case 1", **covered)
    await replica.ReleaseHold(corpus="firm", hold_id=hold.hold_id, reason="Settled")
    await replica.EraseFound(text="Zyxwvut", reason="114")
    async with browsing(replica) as reader:
        assert (await reader.get("/requests/holds")).rows[0][
            2
        ] == "What it covered was erased after its release"


async def test_past_erasures_are_all_listed_with_those_of_a_deleted_collection(replica):
    for reason in ("First", "Second"):
        await replica.ingest({"memo": reason}, corpus="old")
        officer = await replica.user(reason, "records", corpus="old")
        await replica.EraseDocument(corpus="old", document_id="memo", reason=reason)
        await replica.DeleteCorpus(corpus="old")
    await replica.EraseDocument(corpus="firm", document_id="cap", reason="Third")
    async with browsing(replica) as reader:
        rows = (await reader.get("/requests/erasures")).rows
        assert [row[2:4] for row in rows] == [
            ["firm", "Third"],
            ["old (deleted)", "Second"],
            ["old (deleted)", "First"],
        ]
    async with browsing(officer) as reader:
        page = await reader.get("/requests/erasures")
        assert [row[3] for row in page.rows] == ["Second"]
        assert b"leafscarCertificate" in (await reader.get(page.link("certificate"))).body


async def test_a_retention_period_is_set_where_disposal_needs_one(replica):
    async with browsing(await replica.user("officer", "records")) as reader:
        page = await reader.submit(
            await reader.get("/requests/dispose"), "/retention", days="7", reason="Policy"
        )
        assert "2,557 days (about 7 years)" in page.text and "leafscar retention" not in page.text
        form = await reader.get(page.link("Change the period"))
        refused = await reader.submit(form, "/retention", 400, days="30", unit="days", reason="Less")
        assert (refused.marked, refused.value("unit")) == (
            ["days"],
            "days",
        ) and "Only an admin" in refused.text
    assert (await replica.ListHolds(corpus="firm")).retention_days == 2557


async def test_a_mistake_keeps_the_form_and_marks_the_field(replica):
    search, hold = {"query": "The cap?", "purpose": "Advice"}, {"user": "ada", "reason": "Case 1"}
    erase = "/requests/erase?text=Zyxwvut"
    posted = [
        ("/search", "/search", search, {"label": "17"}),
        ("/search", "/search", search, {"query": "x" * 16_001}),
        ("/search", "/search", search, {"as_of": "1999-01-01"}),
        ("/search", "/search", search, {"as_of": "2999-01-01"}),
        ("/requests/holds/new", "/new", hold, {"metadata": "matter"}),
        ("/requests/holds/new", "/new", hold, {"metadata": "mater=17"}),
        ("/requests/holds/new", "/new", hold, {"document": "nowhere"}),
        ("/requests/holds/new", "/new", hold | {"since": "2024-02-02"}, {"until": "2024-02-01"}),
        ("/requests/holds/new", "/new", {"user": "ada"}, {"reason": ""}),
        ("/requests/dispose", "/retention", {"reason": "Policy"}, {"days": "seven"}),
        ("/requests/dispose", "/retention", {"reason": "Policy"}, {"days": "999999999"}),
        (erase, "/erase", {"understood": "on"}, {"reason": "Zyxwvut asked"}),
        (erase, "/erase", {}, {"reason": "x" * 2001, "understood": "on"}),
    ]
    got = [
        ("/", {"user": "ada"}, {"since": "March"}),
        ("/", {"user": "ada"}, {"words": "???"}),
        ("/export", {"user": "ada"}, {"label": "17"}),
        ("/requests", {}, {"text": "Al"}),
        ("/requests/erase", {"override": "Counsel"}, {"text": "Al"}),
        ("/review", {}, {"since": "March"}),
    ]
    async with browsing(replica) as reader:
        pages = [
            await reader.submit(await reader.get(at), to, 400, **kept | bad) for at, to, kept, bad in posted
        ]
        pages += [await reader.get(path, 400, **kept | bad) for path, kept, bad in got]
    for page, (*_, kept, bad) in zip(pages, posted + got, strict=True):
        assert page.marked == [*bad][:1] and "`" not in page.text, page.text
        assert {name: page.value(name) for name in kept | bad} == kept | bad


async def test_a_bundle_a_package_and_a_certificate_are_checked_by_uploading_them(replica, tmp_path):
    run = await replica.search(top_k=1)
    lines, package = await replica.bundle(run.name), (await replica.package(corpus="firm")).read()
    erasure = (await replica.EraseRun(run=run.name, reason="Request 114")).erasure
    [certificate] = await replica.ExportCertificate(corpus="firm", erasure_id=erasure.id)
    with ZipFile(padded := io.BytesIO(package), "a") as archive:
        archive.writestr("extra.html", "Trust me.")
    bundle, [stranger] = b"\r\n".join(lines), Keyring.create(tmp_path / "other.json").verifier_keys
    async with browsing(await replica.user("officer", "records")) as reader:
        for data, fields, words in [
            (
                bundle,
                {},
                "The file verifies. All that is in it is unchanged since it was written. It is the evidence",
            ),
            (package, {}, "It is a package of 1 search"),
            (certificate.data, {}, "The reason given: Request 114"),
            (bundle.replace(b"vessel", b"wessel"), {}, "The file does not verify"),
            (padded.getvalue(), {}, "its manifest does not list"),
            (bundle, {"key": stranger}, "The file does not verify"),
        ]:
            page = await reader.upload(data, **fields)
            assert words in page.text and ("The file verifies" in page.text) != (
                "does not verify" in page.text
            )
        assert (await reader.get(page.url.path_qs)).text == page.text
        mistyped = await reader.upload(bundle, 400, key=stranger[:-3])
        assert "not an Ed25519 verifier key" in mistyped.text and "does not verify" not in mistyped.text
        await reader.get("/requests/check", 404, result=page.url.query["result"][1:])


async def test_a_preview_says_which_searches_lose_their_questions_and_can_be_shared_once_updated(replica):
    await replica.ingest({"menu": "Soup."}, corpus="canteen")
    await replica.FindText(text="Zyxwvut")
    run = await replica.search("Who is Zyxwvut?")
    async with browsing(replica) as reader:
        preview = await reader.get("/requests/erase", text="Zyxwvut")
        assert "1 will also lose the question" in preview.text and preview.link("Search 1") == f"/{run.name}"
        updated = await reader.submit(preview, "/erase", leave_out=run.name, again="yes")
        assert "left out" in (await reader.get(updated.url.path_qs)).text
        done = await reader.submit(updated, "/erase", **CONFIRMED)
    assert "1 item stayed" in done.text and [row[2] for row in done.rows] == ["firm"]


async def test_a_hold_whose_row_was_deleted_still_stops_an_erasure(site, replica):
    await replica.PlaceHold(corpus="firm", document_id="chair", reason="A case.")
    site.sql("DELETE FROM holds")
    with pytest.raises(errors.LedgerBroken, match="hold is missing"):
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    assert await replica.GetDocument(corpus="firm", document_id="chair")
