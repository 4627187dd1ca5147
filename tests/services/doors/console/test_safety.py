"""Sign-in, forms and text, as they must be in any browser. `make test-browser` drives the console in one."""

import io
from datetime import UTC, datetime

import pytest

from leafscar import errors
from leafscar.doors.console.app import VIEWS
from leafscar.record.package import verify_package
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.site import FIRM, Script
from tests.support.web import HTTP, browsing

MARKUP = '"><script>alert(1)</script><b id=x>'
CARELESS = Script(
    calls(grep("TL-204|canteen")),
    calls(prune("4_0"), search("TL-204 cap")),
    lambda run: answer(run.live[-1].id),
)


def pages_of(run, document="cap", hold="", answered="", backtest=""):
    """A URL for each view that is a GET."""
    query = {"corpus": "firm", "document": document, "text": "TL-204", "hold": hold}
    more = {"/review/answers/view": {"run": answered or run}}
    more |= {f"/review/backtests/{each}": {"backtest": backtest} for each in ("view", "page")}
    paths = [key.removeprefix("GET ") for key in VIEWS if key.startswith("GET ") and "certificate" not in key]
    return [
        (path.replace("{run}", run.removeprefix("runs/")).replace("{turn}", "1"), query | more.get(path, {}))
        for path in paths
    ]


async def test_a_link_signs_in_once_on_any_replica_and_lasts_only_as_long_as_its_key(site, replica):
    auditor = await replica.user("auditor", "audit")
    link = (await auditor.CreateSignInLink()).url.removeprefix(replica.service.http_url)
    with pytest.raises(errors.Unauthenticated):
        await replica.with_token(link.partition("=")[2]).WhoAmI()
    async with (
        site.serve(**HTTP) as other,
        browsing(other, sign_in=False) as reader,
        browsing(other, sign_in=False) as late,
    ):
        assert (await reader.get("/overview")).url.query["next"] == "/overview"
        assert "key:auditor" in (page := await reader.get(link)).text
        assert "has been used" in (await late.get(link, 401)).text
        [cookie] = reader.session.cookie_jar
        assert (cookie["httponly"], cookie["samesite"]) == (True, "lax")
        with pytest.raises(errors.FailedPrecondition, match="for an API key"):
            await replica.with_token(cookie.value).CreateSignInLink()
        assert "script-src 'self';" in page.headers["content-security-policy"]

        await replica.RevokeApiKey(id=(await replica.ListApiKeys()).api_keys[0].id)
        assert (await reader.get("/")).url.path == "/sign-in"


@pytest.mark.parametrize(
    "change", ["principal = 'admin'", "groups = '{board}'", "expires = expires + '1 day'"]
)
async def test_a_session_that_is_edited_in_the_database_or_signed_out_has_ended(site, replica, change):
    async with browsing(await replica.user("auditor", "audit")) as reader:
        site.sql(f"UPDATE sessions SET {change}")
        assert (await reader.get("/")).url.path == "/sign-in"
    async with browsing(replica) as reader:
        [cookie] = reader.session.cookie_jar
        await reader.submit(await reader.get("/"), "/sign-out")
        with pytest.raises(errors.Unauthenticated):
            await replica.with_token(cookie.value).WhoAmI()


async def test_no_form_is_taken_without_its_token_or_from_another_site(replica):
    run = (await replica.search()).name
    async with browsing(replica) as reader:
        token = (await reader.get("/")).tree.forms[0].fields["csrf"]
        for path in (key.split()[1].replace("runs/{run}", run) for key in VIEWS if key.startswith("POST")):
            await reader.post(path, 403, csrf="guessed")
            await reader.post(path, 403, headers={"sec-fetch-site": "same-site"}, csrf=token)


async def test_users_text_stays_text_on_every_page_and_each_read_is_recorded(site):
    async with site.serve(script=CARELESS, **HTTP) as replica:
        await replica.ingest(FIRM)
        for text in ("TL-204, first.", f"TL-204 {MARKUP}"):
            await replica.ingest({MARKUP: {"text": text, "title": MARKUP, "metadata": {MARKUP: MARKUP}}})
        app = replica.acting_for(MARKUP)
        run = await app.search(f"TL-204 {MARKUP}", policy="script", labels={MARKUP: MARKUP}, purpose=MARKUP)
        await app.RecordAnswer(run=run.name, text=MARKUP, citations=[{"chunk_id": MARKUP, "quote": MARKUP}])
        hold = await replica.PlaceHold(corpus="firm", runs={"users": [MARKUP]}, reason=MARKUP)
        fork = (await replica.ForkRun(run=run.name, restore=["4_0"]))[-1].run.name
        backtest = await replica.backtest(policy="single-pass", selector={"users": [MARKUP]})
        await replica.ApproveBacktest(corpus="firm", backtest=backtest.id, reason=MARKUP)
        async with browsing(replica) as reader:
            for path, query in [
                *pages_of(fork, MARKUP, hold.hold_id, run.name, backtest.id),
                (f"/{run.name}", {}),
                ("/", {"user": MARKUP}),
                ("/requests", {"text": MARKUP}),
            ]:
                if (page := await reader.get(path, **query)).tree is not None:
                    assert not page.tree.xpath("//*[@id='x'] | //script[not(@src)] | //*[@style]"), path
            assert MARKUP in (await reader.get(f"/{run.name}")).text
        read = {method for (method,) in site.sql("SELECT record #>> '{recordRead,method}' FROM audit.events")}
        assert {"ListRuns", "ExportRun", "GetContext", "GetDocument", "FindText", "ListSuspects"} <= read


@pytest.mark.parametrize("roles", [(), ("search",), ("review",), ("records",), ("audit",)])
async def test_no_page_shows_more_than_the_readers_roles_allow(replica, roles):
    await replica.ingest(
        {"cap": {"text": "TL-204 is codenamed Petrel.", "title": "Petrel", "readers": ["board"]}}
    )
    run = (await replica.search("Gannet", top_k=1)).name
    async with browsing(await replica.user("reader", *roles)) as reader:
        seen = b""
        for path, query in pages_of(run):
            async with reader.session.get(path, params=query) as reply:
                assert reply.status in (200, 400, 403, 404), path
                seen += await reply.read()
    assert (b"Gannet" in seen, b"petrel" in seen.lower()) == ("audit" in roles, False)


async def test_runs_are_filtered_and_the_selection_is_exported(site, replica):
    await replica.ingest(FIRM, corpus="other")
    wanted = await replica.acting_for("ada").search("The vessel's LEASE cap?", labels={"matter": "17"})
    await replica.search("A lease of parking", corpus="other", labels={"matter": "18"})
    today = datetime.now(UTC).date().isoformat()
    async with browsing(replica) as reader:
        for query in (
            {"words": "cap lease"},
            {"user": "ada"},
            {"label": " matter = 17"},
            {"corpus": "firm", "until": today},
        ):
            page = await reader.get("/", **query)
            assert page.runs == [wanted.name]
            package = await reader.get("/export", **query)
            assert verify_package(io.BytesIO(package.body), site.keys.verifier_keys).summary.runs == 1
        assert "No run matches" in (await reader.get("/", state="failed")).text
        for bad in ({"since": "March"}, {"label": "17"}, {"state": "lost"}, {"page": "x"}):
            await reader.get("/", 400, **bad)
        await replica.EraseRun(run=wanted.name, reason="Asked.")
        assert "No run matches" in (await reader.get("/", words="vessel")).text
    assert await replica.problems() == []


async def test_a_run_that_was_tampered_with_is_not_shown_as_verified(site, replica):
    run = await replica.search()
    site.tamper("UPDATE contents SET body = '{}' WHERE (stream, seq) = (%s, 3)", run.name)
    async with browsing(replica) as reader:
        assert "does not verify" in (await reader.get(f"/{run.name}", 500)).text
        assert "does not verify" in (await reader.submit(await reader.get("/overview"), "/verify")).text


async def test_an_erasure_takes_no_more_than_its_preview_showed(replica):
    async with browsing(await replica.user("officer", "records")) as reader:
        preview = await reader.get("/requests/erase", text="Zyxwvut")
        await reader.submit(preview, "/erase", 400, reason="Request 114")
        await replica.ingest({"late": "Zyxwvut again."})
        assert (
            "list has changed"
            in (await reader.submit(preview, "/erase", 409, reason="114", understood="on")).text
        )
        done = await reader.submit(
            await reader.get("/requests/erase", text="Zyxwvut"), "/erase", reason="114", understood="on"
        )
        assert b"leafscarCertificate" in (await reader.get(done.link("certificate"))).body
        later = await reader.get("/requests/erasures")
        assert "key:officer" in later.text and later.link("certificate") == done.link("certificate")
        assert "Nothing holds" in (await reader.get("/requests", text="quetzal")).text
