"""Midnight, expiry, HTTPS, long lists and a model that takes its time."""

import json
from datetime import UTC, datetime, time, timedelta
from itertools import islice
from pathlib import Path

import grpc
import pytest
from playwright.async_api import expect

from leafscar.governance.access import sessions
from tests.support.completions import answer, calls, prune, search
from tests.support.identity import Authority
from tests.support.model_server import HANG, ModelServer
from tests.support.site import FIRM, Replica
from tests.support.web import HTTP

pytestmark = pytest.mark.browser

CONTRACTS = Path(__file__).parents[3] / "shared/data/contracts/corpus.jsonl"


@pytest.fixture
async def replica(site):
    async with site.serve(**HTTP) as replica:
        yield replica


async def test_runs_on_both_sides_of_midnight_fall_on_their_own_days(replica, long_ago, linked):
    midnight = datetime.combine(datetime.now(UTC) - timedelta(days=3), time.min, UTC)
    eve, day = (midnight - timedelta(days=1)).date(), midnight.date()
    with long_ago():
        await replica.ingest(FIRM)
    for query, seconds in {"Asked before": -59, "Asked after": 0.01}.items():
        with long_ago(at=midnight + timedelta(seconds=seconds)):
            await replica.search(query)
    async with linked(replica) as auditor:
        for chosen, row in {eve: "23:59 Asked before", day: "00:00 Asked after"}.items():
            await auditor.fill(since=chosen.isoformat(), until=chosen.isoformat())
            await auditor.press("Filter")
            await expect(auditor.page.locator("tbody tr")).to_have_count(1)
            await auditor.sees(f"{chosen:%-d %b %Y}, {row}")
        await auditor.follow("Overview")
        await expect(auditor.page.locator("details tbody td:nth-child(-n+2)")).to_have_text(
            [str(day), "1", str(eve), "1"]
        )


async def test_an_expired_link_and_an_expired_session_lead_to_the_sign_in_page(replica, linked, monkeypatch):
    await replica.ingest(FIRM)
    with monkeypatch.context() as patched:
        patched.setattr(sessions, "LINK_LIFETIME", timedelta())
        async with linked(replica) as late:
            await late.check("link-expired", "over 30 minutes old")

    async with linked(replica) as person:
        await person.follow("Search")
        [cookie] = await person.page.context.cookies()
        monkeypatch.setattr(sessions, "LIFETIME", timedelta())
        expired = await replica.service.parts[sessions.Sessions].open(sessions.Person("admin", ()))
        await person.page.context.add_cookies([cookie | {"value": expired}])
        await person.fill(query="The cap?")
        await person.press("Search")
        await person.check("session-expired", "Your sign-in had ended, so nothing was done")
        assert "next=%2Fsearch" in person.page.url and not await replica.listed()


async def test_over_https_the_cookie_is_secure_and_forms_work(site, linked, tmp_path):
    pair = (authority := Authority(tmp_path / "ca")).server()
    trusting = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    async with (
        site.serve(tls_cert_file=pair.certificate, tls_key_file=pair.key, **HTTP) as served,
        grpc.aio.secure_channel(
            served.address.replace("127.0.0.1", "localhost"), trusting, [("grpc.enable_http_proxy", 0)]
        ) as channel,
        linked(replica := Replica(served.service, channel)) as person,
    ):
        await replica.ingest(FIRM)
        [cookie] = await person.page.context.cookies()
        assert cookie["name"].startswith("__Host-") and person.page.url.startswith("https://")
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
        await person.follow("Search")
        await person.fill(query="The lease cap?")
        await person.press("Search")
        await person.sees("TL-204")
        await person.press("Sign out")
        assert await person.page.context.cookies() == []


async def test_every_list_goes_on_past_its_first_page(replica, linked):
    count = 52
    await replica.ingest({"rule": "The rule.", **{f"note-{n}": f"Note {n}." for n in range(2 * count - 1)}})
    for n in range(count):
        run = await replica.search(
            f"Question {n}", filters=[{"field": "$id", "operator": 1, "values": [{"string_value": "rule"}]}]
        )
        await replica.RecordAnswer(
            run=run.name, text="So.", citations=[{"chunk_id": run.results[0].chunk_id}]
        )
        await replica.EraseDocument(corpus="firm", document_id=f"note-{n}", reason=f"Request {n}")
        await replica.PlaceHold(corpus="firm", held_run=run.name, reason=f"Case {n}")
    await replica.ingest({"rule": "The new rule."})
    lists = (
        "/",
        "/documents",
        "/documents/seen?document=rule",
        "/requests/holds",
        "/requests/erasures",
        "/requests/stale",
    )
    async with linked(replica) as auditor:
        links = auditor.page.locator("tbody tr")
        for path in lists:
            await auditor.page.goto(path)
            first = await links.evaluate_all("rows => rows.map(row => row.innerHTML)")
            await auditor.follow("Next")
            await expect(links).to_have_count(count - 50)
            assert (
                len({*first, *await links.evaluate_all("rows => rows.map(row => row.innerHTML)")}) == count
            ), path
            await expect(auditor.page.get_by_role("link", name="Next")).to_have_count(0)


async def test_a_run_of_a_scripted_model_is_watched_undone_and_cancelled(site, linked):
    def prune_the_cap(_):
        model.faults.append(HANG)
        return calls(prune("4_0"))

    def conclude(prompt):
        return answer("4_0" if "TL-204" in prompt else "2_0")

    async with (
        ModelServer([calls(search("vessel lease cap")), prune_the_cap, conclude]) as model,
        site.serve(model_url=model.url, model_timeout_seconds=8, **HTTP) as replica,
        linked(replica) as person,
    ):
        await replica.ingest(FIRM)
        page, working = person.page, person.page.get_by_text("Working…")
        await person.follow("Search")
        await person.fill(query="What is the cap on a lease?")
        await page.get_by_role("button", name="Search").click(no_wait_after=True)
        await person.sees("Set 1 passage aside")
        await expect(working).to_be_visible()
        await person.sees("1 result")  # The model's second attempt is answered.
        await expect(working).to_be_hidden()
        await person.follow("Open its record")
        await person.follow("What the model saw")
        await person.check("context-model", "Tern Leasing finances")
        await person.follow("Show the exact prompt")
        await person.check("context-exact", "<|start|>")

        await person.follow("Record", exact=True)
        await person.press("Undo this prune")
        await person.check("compare-model", "It is now result 1")

        await person.follow("Search", exact=True)
        model.faults.append(HANG)
        await person.fill(query="And the fleet?")
        await page.get_by_role("button", name="Search").click(no_wait_after=True)
        await expect(working).to_be_visible()
        await page.evaluate("window.stop()")
        await expect(page.get_by_text("The connection was lost")).to_be_visible()
        await person.press("Cancel this search")
        await person.check("run-cancelled", "The search was cancelled")


@pytest.mark.skipif(not CONTRACTS.exists(), reason="the set of real contracts is not beside the checkout")
async def test_real_contracts_fit_every_page(replica, linked):
    with CONTRACTS.open() as lines:
        contracts = sorted(map(json.loads, islice(lines, 12)), key=lambda each: len(each["text"]))[:3]
    await replica.ingest(
        {each["id"]: {"text": each["text"], "title": each.get("title", "")} for each in contracts}
    )
    run = await replica.search("Which law governs the agreement, and when does it end?", "builtin", top_k=3)
    [cited] = (each for each in contracts if each["id"] == run.results[0].document_id)
    amended = cited["text"].replace(" law", " statute", 1)
    await replica.ingest({cited["id"]: {"text": amended, "title": cited.get("title", "")}})
    async with linked(replica) as auditor:
        await auditor.follow("Documents")
        await auditor.check("real-documents")
        await auditor.page.goto(f"/{run.name}")
        await auditor.check("real-run", "The record is intact")
        await auditor.follow("What the search saw")
        await auditor.check("real-context", "in view")
        await auditor.follow("Record", exact=True)
        await auditor.follow("See it in the document")
        await auditor.check("real-document", "no longer current")
        await auditor.follow("Second version")
        await auditor.follow("What changed")
        await auditor.check("real-changes", "differs in 1 place.")
