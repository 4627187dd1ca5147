"""The console where it meets odd names, holds, forks and versions."""

import asyncio

import aiohttp
import pytest
from lxml import html

from leafscar import errors
from leafscar.governance.access.sessions import Person, Sessions
from leafscar.ledger import Ledger
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.site import FIRM, Pause, Script
from tests.support.web import HTTP, browsing


async def test_a_text_that_was_pasted_with_direction_marks_can_be_erased(replica):
    pasted = "\u202a+44 20 7946 0958\u202c"  # As phones and mail programs copy a number.
    await replica.ingest({"card": "Call +44 20 7946 0958."})
    async with browsing(replica) as reader:
        preview = await reader.get("/requests/erase", text=pasted)
        assert set(preview.tree.xpath("//input[@name='text']/@value")) == {pasted}
        await reader.submit(preview, "/erase", reason="114", understood="on")
        assert "Nothing holds" in (await reader.get("/requests", text="7946 0958")).text


async def test_any_label_leads_to_its_runs_and_can_be_held(replica):
    odd = {"client": "Smith, Jones", "a=b": "c=d", " spaced": '"so" ', "lines": "a\nb\\"}
    run = await replica.search(labels=odd)
    await replica.search(labels={"client": "Smith"})
    async with browsing(replica) as reader:
        links = (await reader.get("/")).tree.xpath("//tbody/tr[2]//a[@class='label']/@href")
        assert [(await reader.get(link)).runs for link in links] == [[run.name]] * len(odd)
        holds = await reader.get("/requests/holds/new")
        for bad in ('client="Smith', 'a="\\ud800"', "a=1, a=2", "a=", 'a="b"c'):
            await reader.submit(holds, "/holds/new", 400, label=bad, reason="Case 1")
        await reader.submit(
            holds, "/holds/new", label='client = "Smith, Jones" , "a=b"=c=d,', reason="Case 1"
        )
    [hold] = (await replica.ListHolds(corpus="firm")).holds
    assert hold.runs.labels == {"client": "Smith, Jones", "a=b": "c=d"}


async def test_a_name_selects_as_the_lists_show_it(replica):
    token = await Sessions(replica.service.parts[Ledger]).open(Person("oidc:ines", ()))
    await replica.GrantRole(corpus="firm", grant={"principal": "oidc:ines", "role": "ROLE_SEARCH"})
    own = await replica.with_token(token).search()
    portal = await (await replica.user("portal", "search")).search()
    async with browsing(replica) as reader:
        for name, run in {"ines": own, "oidc:ines": own, "key:portal": portal}.items():
            assert (await reader.get("/", user=name)).runs == [run.name]
        holds = await reader.get("/requests/holds/new")
        assert (
            "no search so far"
            in (await reader.submit(holds, "/holds/new", user="inez", reason="Case 1")).text
        )
        holds = await reader.get("/requests/holds/new")
        assert (
            "1 search so far"
            in (await reader.submit(holds, "/holds/new", user="oidc:ines", reason="Case 1")).text
        )
    with pytest.raises(errors.ErasureBlocked):
        await replica.EraseRun(run=own.name, reason="Asked.")


async def test_a_disposal_takes_nothing_that_its_preview_showed_as_staying(replica, long_ago):
    with long_ago():
        await replica.ingest({"menu": "Soup."}, corpus="old")
        held = await replica.search(corpus="old", labels={"matter": "17"})
        await replica.search(corpus="old")
    await replica.SetRetention(corpus="old", days=1, reason="Policy")
    hold = await replica.PlaceHold(corpus="old", runs={"labels": {"matter": "17"}}, reason="Case 1")
    confirmed = {"reason": "Schedule", "understood": "on"}
    async with browsing(replica) as reader:
        preview = await reader.get("/requests/dispose", corpus="old")
        assert "1 more will stay" in preview.text
        await replica.ReleaseHold(corpus="old", hold_id=hold.hold_id, reason="Settled")
        assert "has changed" in (await reader.submit(preview, "/dispose", 409, **confirmed)).text
        assert not any(run.erased for run in await replica.listed())
        await reader.submit(await reader.get("/requests/dispose", corpus="old"), "/dispose", **confirmed)
    assert (await replica.DescribeRun(run=held.name)).run.erased


async def test_an_undo_or_a_search_that_is_cancelled_leads_to_its_record(site):
    pause = Pause(answer())
    script = Script(calls(grep("TL-204|canteen")), calls(prune("4_0")), pause)
    async with site.serve(script=script, **HTTP) as replica, browsing(replica) as reader:
        await replica.ingest(FIRM)
        pause.release.set()
        page = await reader.get(f"/{(await replica.search(policy='script')).name}")
        await pause.run()
        pause.release.clear()
        undoing = asyncio.create_task(reader.submit(page, "/undo"))
        await replica.CancelRun(run=(fork := await pause.run()))
        assert "The search was cancelled" in (await undoing).text
        assert (await reader.get(fork.replace("runs/", "/search/"))).link("Open its record") == f"/{fork}"


async def test_rollouts_are_reached_from_their_run_and_an_auditor_is_told_which_role_is_missing(replica):
    run = await replica.search(policy="builtin", rollouts=2)
    async with browsing(replica) as reader:
        second = (await reader.get(f"/{run.name}")).link("search 2")
        assert second == f"/{run.rollouts[1]}" and "Turn by turn" in (await reader.get(second)).text
    await replica.CreateCorpus(name="other")
    async with browsing(await replica.user("auditor", "audit", corpus="other")) as reader:
        assert "audit role" in (await reader.get(f"/{run.name}", 403)).text


async def test_a_document_shows_its_metadata_as_given_and_says_truly_why_a_version_is_gone(replica):
    metadata = {"matter": 17, "rate": 0.25, "open": True, "tags": ["a", "b"]}
    for text in ("First.", "Second.", "Third."):
        await replica.ingest({"memo": {"text": text, "metadata": metadata}})
    await replica.EraseDocument(corpus="firm", document_id="memo", versions=[8], reason="Asked.")
    async with browsing(replica) as reader:
        page = await reader.get("/documents/view", document="memo")
        assert [each.text_content() for each in page.tree.xpath("//dd")][1:] == [
            "Everyone",
            "17",
            "true",
            "0.25",
            "a, b",
        ]
        assert "was erased" in (await reader.get("/documents/changes", document="memo", version=8)).text
        await replica.DeleteCorpus(corpus="firm")
        await replica.ingest({"memo": "Another firm's."})
        assert (
            "since been deleted"
            in (await reader.get("/documents/view", 404, document="memo", version=9)).text
        )


@pytest.mark.parametrize("lost", ["seq = 3", "seq >= 3", "true"])
async def test_a_run_that_was_tampered_with_hides_no_other_from_review(site, lost):
    script = Script(calls(search("vessel lease cap")), calls(prune("4_0")), calls(search("cap")), answer())
    async with site.serve(script=script, **HTTP) as replica, browsing(replica) as reader:
        await replica.ingest(FIRM)
        for _ in range(2):
            await replica.search(policy="script")
        broken, sound = [each.run for each in (await replica.ListSuspects(corpus="firm")).prunes]
        await replica.bundle(broken)  # Its events are now under a checkpoint.
        site.tamper(f"DELETE FROM events WHERE stream = %s AND {lost}", broken)
        page = await reader.get("/review")
        assert f"{broken} does not verify" in page.text
        assert (await reader.get(page.link("Skip S"))).tree.xpath("//input[@name='run']/@value") == [sound]
        await replica.EraseRun(run=sound, reason="Asked.")  # So that only the other can be drawn.
        page = await reader.submit(await reader.get("/review/sample"), "/sample")
        assert "does not verify" in (await reader.submit(page, "/sample")).text


async def test_an_export_that_fails_half_way_says_why(site, replica, monkeypatch):
    runs = [await replica.search() for _ in range(3)]
    async with browsing(replica) as reader:
        assert "with 3 searches" in (await reader.get("/export/check")).text
        site.tamper("DELETE FROM events WHERE (stream, seq) = (%s, 3)", runs[1].name)
        assert f"broken at {runs[1].name}" in (await reader.get("/export", 500)).text
        monkeypatch.setattr("leafscar.doors.console.downloads._HELD_BYTES", 1)
        with pytest.raises(aiohttp.ClientPayloadError):
            await reader.get("/export")
        assert f"broken at {runs[1].name}" in (await reader.get("/export/check")).text


async def test_an_erasure_names_a_deleted_collection_and_counts_the_terms_of_requests(replica):
    await replica.ingest({"memo": "Ask Quillon."}, corpus="old")
    await replica.DeleteCorpus(corpus="old")
    async with browsing(replica) as reader:
        preview = await reader.get("/requests/erase", text="Quillon", corpus="")
        done = await reader.submit(preview, "/erase", reason="114", understood="on")
        assert b"leafscarCertificate" in (await reader.get(done.link("certificate"))).body
    assert [(row[2], row[4]) for row in done.rows] == [
        ("old (deleted)", "1 document versionThe terms of 1 look-up or hold")
    ]


async def test_a_search_is_cancelled_from_its_page_by_its_owner_or_an_admin(site):
    pause = Pause(answer())
    async with site.serve(script=Script(pause), **HTTP) as replica:
        await replica.ingest(FIRM)
        owner, auditor = await replica.user("owner", "search"), await replica.user("auditor", "audit")
        searches = [asyncio.create_task(owner.search(policy="script")) for _ in range(2)]
        first, second = await pause.run(), await pause.run()
        async with browsing(owner) as reader, reader.session.get(f"/{first}") as reply:
            form = html.fromstring(await reply.content.readuntil(b'aria-label="Steps"')).find_class("cancel")[
                0
            ]
            assert "was cancelled" in (await reader.post(form.action, **dict(form.form_values()))).text
        async with browsing(auditor) as reader:
            assert "Cancel this" not in (await reader.get(f"/{second}")).text
        async with browsing(replica) as reader:
            page = await reader.submit(await reader.get(f"/{second}"), "/cancel")
            assert "was cancelled" in page.text and "Cancel this" not in page.text
        ends = await asyncio.gather(*searches, return_exceptions=True)
        assert [type(end) for end in ends] == [errors.RunCancelled] * 2


async def test_a_turn_that_is_no_turn_is_refused(replica):
    run = await replica.search()
    async with browsing(replica) as reader:
        for turn in ("9" * 5000, "99", "-1", "first"):
            await reader.get(f"/{run.name}/turns/{turn}", 400)
