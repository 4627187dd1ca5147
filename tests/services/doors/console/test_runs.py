"""The pages about runs tell the truth, and say it plainly."""

import asyncio
import io
from datetime import UTC, datetime
from zipfile import ZipFile

import pytest

from leafscar import errors
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.model_server import ModelServer
from tests.support.site import FIRM, Pause, Script
from tests.support.web import HTTP, browsing

CARELESS = Script(
    calls(grep("TL-204|canteen")),
    calls(prune("4_0")),
    calls(search("lease limits")),
    lambda run: answer(*[chunk.id for chunk in run.live]),
)
VERIFIED = "The record is intact"


@pytest.fixture
async def careless(site):
    async with site.serve(script=CARELESS, **HTTP) as replica:
        await replica.ingest({id_: {"text": text, "title": f"The {id_} paper"} for id_, text in FIRM.items()})
        yield replica


@pytest.mark.parametrize(
    "changes",
    [
        ["DELETE FROM events WHERE stream = %s AND seq > 5"],
        [
            "DELETE FROM events WHERE stream = %s AND seq > 5",
            "UPDATE runs SET state = 'running' WHERE name = %s",
        ],
        ["DELETE FROM events WHERE stream = %s AND seq > 5", "DELETE FROM log WHERE stream = %s AND seq > 5"],
        ["DELETE FROM events WHERE stream = replace(%s, 'runs/', 'answers/')"],
        ["DELETE FROM contents WHERE stream = %s AND seq = 1"],
    ],
)
async def test_a_record_that_lost_its_end_its_answer_or_its_text_does_not_verify(site, replica, changes):
    run = await replica.search()
    await replica.RecordAnswer(run=run.name, text="Twelve million.")
    async with browsing(replica) as reader:
        assert VERIFIED in (await reader.get(f"/{run.name}")).text
        for change in changes:
            site.tamper(change, run.name)
        for tab in ("", "/turns/1", "/why", "/bundle"):
            page = await reader.get(f"/{run.name}{tab}", 500)
            assert "does not verify" in page.text and VERIFIED not in page.text
    with pytest.raises(errors.LedgerBroken):
        await replica.package(corpus="firm")


@pytest.mark.parametrize(
    "lost", ["events WHERE stream = %s AND seq > 5", "contents WHERE stream = %s AND seq = 1"]
)
async def test_the_list_does_not_pass_such_a_run_off_as_running_or_erased(site, replica, lost):
    run = await replica.search()
    site.tamper(f"DELETE FROM {lost}", run.name)
    async with browsing(replica) as reader:
        [row] = (await reader.get("/")).rows
    assert row[-1] == "does not verify" and "erased" not in row[1].partition(".")[0]


async def test_no_run_is_called_verified_while_it_runs_or_while_the_ledger_does_not_verify(site, replica):
    sound, other, open_ = (
        await replica.search(),
        await replica.search(),
        await replica.OpenRun(corpus="firm", query="x"),
    )
    async with browsing(replica) as reader:
        page = await reader.get(f"/{open_.run.name}")
        assert "Still running" in page.text and VERIFIED not in page.text and "Results" not in page.text
        site.tamper("DELETE FROM events WHERE (stream, seq) = (%s, 3)", other.name)
        assert await replica.problems()
        page = await reader.get(f"/{sound.name}")
        assert "The ledger as a whole does not verify" in page.text and VERIFIED not in page.text
        assert "The ledger does not verify" in (await reader.get("/overview")).text


async def test_runs_are_found_by_the_admin_by_a_late_word_and_without_accents(replica):
    run = await replica.search(f"{' '.join(f'w{n}' for n in range(150))} Müller quokka")
    await (await replica.user("other", "search")).search()
    async with browsing(replica) as reader:
        for query in ({"user": "admin"}, {"words": "quokka"}, {"words": "Muller"}, {"words": "MU\u0308LLER"}):
            assert (await reader.get("/", **query)).runs == [run.name]
            assert (
                f"{run.name}.html"
                in ZipFile(io.BytesIO((await reader.get("/export", **query)).body)).namelist()
            )


async def test_what_the_model_saw_is_legible_and_the_prompt_is_one_click_away(careless):
    await careless.ingest({"fees": {"text": "TL-204: сбор £40.", "title": "Тарифы"}})
    run = await careless.search(policy="script")
    async with browsing(careless) as reader:
        page = await reader.get((await reader.get(f"/{run.name}")).link("What the model saw"))
        assert "Тарифы fees TL-204: сбор £40." in page.text
        assert not any(raw in page.text for raw in ("<|", "ChatGPT", "\\u00a3"))
        assert "The cap paper" in page.tree.xpath("//details")[0].text_content()  # It had been pruned.
        assert "<|start|>" in (await reader.get(page.link("exact prompt"))).text


async def test_an_undo_shows_what_it_alone_changed_and_the_run_leads_to_it(careless):
    run = await careless.search(policy="script")
    await careless.ingest({"late": "Lease limits: new lease limits apply."})
    async with browsing(careless) as reader:
        page = await reader.get(f"/{run.name}")
        assert not page.tree.xpath("//details//form")
        compared = await reader.submit(page, "/undo")
        assert "Restored: The cap paper" in compared.text and "new lease limits" not in compared.text
        assert compared.tree.xpath("//h3/span[@class='tag good']/text()") == ["restored"]
        assert (await reader.get(f"/{run.name}")).link("by admin") == compared.url.path

        latest = (await careless.ForkRun(run=run.name, restore=["4_0"], latest=True))[-1].run
        compared = await reader.get(f"/{latest.name}/compare")
        assert (
            "The collection changed" in compared.text
            and "late not from the undo added or changed" in compared.text
        )


async def test_a_result_that_only_the_undoer_may_read_is_not_put_down_to_the_undo(careless):
    await careless.ingest({"secret": {"text": "Lease limits for the board.", "readers": ["board"]}})
    run = await careless.search(policy="script")
    async with browsing(await careless.user("chair", "audit", "search", groups=["board"])) as reader:
        compared = await reader.submit(await reader.get(f"/{run.name}"), "/undo")
    assert "secret not from the undo closed to the original" in compared.text


async def test_an_undo_is_offered_only_where_it_will_work(site, careless):
    await careless.ingest({"canteen": {"text": FIRM["canteen"], "readers": ["staff"]}})
    owner = await careless.user("owner", "search", groups=["staff"])
    run = await owner.search(policy="script")

    async def obstacle(replica):
        async with browsing(replica) as reader:
            page = await reader.get(f"/{run.name}")
        assert ("Undo this prune" in page.text) != ("cannot be undone" in page.text)
        return page.text.partition("cannot be undone from here.")[2]

    assert not await obstacle(owner)
    assert "may not read" in await obstacle(careless)  # An admin reads all, but searches within their groups.
    assert "search role" in await obstacle(await careless.user("auditor", "audit", groups=["staff"]))
    async with site.serve(**HTTP) as without_the_model:
        assert "no longer has scripted" in await obstacle(without_the_model.with_token(owner.token))
    await careless.DeleteCorpus(corpus="firm")
    assert await obstacle(careless)


async def test_an_owner_sees_only_their_own_forks(careless):
    owner = await careless.user("owner", "search")
    run = await owner.search(policy="script")
    own, others = [
        (await each.ForkRun(run=run.name, restore=["4_0"]))[-1].run.name for each in (owner, careless)
    ]
    assert [fork.name for fork in (await owner.ListForks(run=run.name)).forks] == [own]
    assert [fork.name for fork in (await careless.ListForks(run=run.name)).forks] == [others, own]


async def test_a_missing_document_is_named_by_title_or_file_name_with_suggestions(replica):
    await replica.ingest(
        {
            "contracts/ondrey.pdf": {"text": "A ceiling.", "title": "Rahmenvertrag Müller"},
            "old/terms.txt": "Old terms.",
            "new/terms.txt": "New terms.",
            "board/plan.pdf": {"text": "A merger.", "title": "Project Petrel", "readers": ["board"]},
        }
    )
    why = f"/{(await replica.search()).name}/why"
    async with browsing(await replica.user("auditor", "audit")) as reader:
        for name in ("rahmenvertrag muller", "Ondrey.pdf", "ondrey", "contracts/ondrey.pdf"):
            assert "This is about contracts/ondrey.pdf" in (await reader.get(why, document=name)).text
        for name in ("Rahmen", "Ramenvertrag"):
            page = await reader.get(why, 400, document=name)
            assert (page.marked, page.value("document")) == (["document"], name)
            assert "This is about" in (await reader.get(page.link("Rahmenvertrag Müller"))).text
        assert "new/terms.txt old/terms.txt" in (await reader.get(why, 400, document="terms.txt")).text
        assert "Not permitted" in (await reader.get(why, document="plan.pdf")).text
        for guess in ("Project Petrel", "Petrel", "Petrl"):
            assert "plan.pdf" not in (await reader.get(why, 400, document=guess)).text


async def test_a_search_that_failed_or_was_cancelled_says_so_wherever_it_is_shown(site):
    pause = Pause(answer())
    async with (
        ModelServer(faults=[401]) as model,
        site.serve(script=Script(pause), model_url=model.url, **HTTP) as replica,
        browsing(replica) as reader,
    ):
        await replica.ingest(FIRM)
        form = await reader.get("/search")
        failed = await reader.submit(form, "/search", query="The cap?")
        watching = asyncio.create_task(reader.submit(form, "/search", query="The cap?", policy="script"))
        await replica.CancelRun(run=await pause.run())
        for page, outcome in ((failed, "The search failed"), (await watching, "The search was cancelled")):
            assert page.tree.find_class("ended")
            for shown in (page, await reader.get(page.link("Open its record"))):
                assert (
                    outcome in shown.text and "0 results" not in shown.text and "returned" not in shown.text
                )
        index = ZipFile(await replica.package(corpus="firm")).read("index.html").decode()
        assert "<td>Failed</td>" in index and "<td>Cancelled</td>" in index
        overview = await reader.get("/overview")
        assert len((await reader.get(overview.link("1 search failed"))).runs) == 1


async def test_the_address_of_a_search_takes_a_colleague_to_its_run(replica):
    async with browsing(await replica.user("asker", "search")) as reader:
        address = (
            await reader.submit(await reader.get("/search"), "/search", query="The lease cap?")
        ).url.path
    for colleague in (
        replica,
        await replica.user("auditor", "audit"),
        await replica.user("both", "audit", "search"),
    ):
        async with browsing(colleague) as reader:
            assert VERIFIED in (await reader.get(address)).text
    async with browsing(await replica.user("another", "search")) as reader:
        assert "you need the audit role" in (await reader.get(address, 403)).text


async def test_a_day_is_shown_as_it_was_chosen(replica):
    today = datetime.now(UTC)
    chosen, shown = today.date().isoformat(), f"the end of {today:%-d %B %Y}"
    async with browsing(replica) as reader:
        watched = await reader.submit(await reader.get("/search"), "/search", query="The cap?", as_of=chosen)
        record = await reader.get(watched.link("Open its record"))
        form = await reader.get("/requests/holds/new")
        hold = await reader.submit(form, "/new", since="2020-03-01", until=chosen, reason="Case 1")
        index = ZipFile(io.BytesIO((await reader.get("/export", until="9998-12-30")).body)).read("index.html")
    assert shown in watched.text and shown in record.text and f"from 1 March 2020 up to {shown}" in hold.text
    assert b"the end of 30 December 9998" in index


async def test_every_policy_that_is_set_up_can_be_chosen(site):
    chat = {"role": "assistant", "content": "<None/>"}
    async with (
        ModelServer([chat], model="small") as model,
        site.serve(chat_url=model.url, chat_model="small", **HTTP) as replica,
        browsing(replica) as reader,
    ):
        await replica.ingest(FIRM)
        form = await reader.get("/search")
        assert form.tree.xpath("//select[@name='policy']/option/@value") == ["builtin", "single-pass", "chat"]
        await reader.submit(form, "/search", query="The cap?", policy="chat")
        assert [run.policy for run in await replica.listed()] == ["chat"]


async def test_the_overview_leads_with_what_needs_attention(replica, long_ago):
    with long_ago():
        await replica.ingest({"menu": "Soup."}, corpus="old")
        await replica.search("Soup", corpus="old")
    await replica.SetRetention(corpus="old", days=30, reason="Policy")
    weak = await replica.search("zeppelin timetable")
    run = await replica.search("What caps a vessel lease under policy TL-204?")
    assert (weak.weak, run.weak) == (True, False)
    await replica.RecordAnswer(run=run.name, text="None.", citations=[{"chunk_id": "4_0", "quote": "no cap"}])
    await replica.ingest({"cap": "There is a new cap."})
    async with browsing(replica) as reader:
        page = await reader.get("/overview")
        assert (
            page.text.index("The ledger")
            < page.text.index("0 searches failed")
            < page.text.index("Passages pruned")
        )
        assert (await reader.get(page.link("1 search had weak evidence"))).runs == [weak.name]
        assert (await reader.get(page.link("1 search had an unsupported answer"))).runs == [run.name]
        stale = await reader.get(page.link("1 answer is outdated"))
        assert "There is a new cap." in (await reader.get(stale.link("What changed"))).tree.xpath(
            "//ins/text()"
        )
        assert "Erase 1 item" in (await reader.get(page.link("1 past retention in old"))).text
    assert await replica.problems() == []


async def test_a_searcher_finds_their_own_earlier_searches_and_no_others(replica):
    app = await replica.user("app", "search", "delegate")
    await replica.search("The admin's question")
    await app.acting_for("ines").search("A user's question")
    run = await app.search("Its own question", rollouts=2)
    async with browsing(app) as reader:
        page = await reader.get("/search")
    assert [row[1] for row in page.rows] == ["Its own question"] and page.link("Its own") == f"/{run.name}"
    [hers] = (await app.acting_for("ines").ListOwnRuns(corpus="firm")).runs
    assert hers.query == "A user's question"
