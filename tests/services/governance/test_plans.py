"""Nothing is destroyed but what was asked for, shown in its preview, and not held."""

import pytest

from leafscar import errors
from leafscar.corpus.text.search_term import SearchTerm
from leafscar.v1 import service_facts_pb2 as facts
from tests.support.cli import leafscar
from tests.support.completions import answer, calls, grep, prune
from tests.support.site import FIRM, Script
from tests.support.web import HTTP, browsing

WHY = {"corpus": "firm", "reason": "A request."}


async def left(replica):
    return {each.id for each in (await replica.ListDocuments(corpus="firm")).documents}


async def outcome(replica, documents, **fields):
    return (await replica.ingest(documents, **fields)).outcomes[0].ingested


async def fingerprint(replica, method, **request):
    last = await getattr(replica, method)(**request, preview=True)
    return last[-1].fingerprint if isinstance(last, list) else last.erasure.fingerprint


async def test_a_document_stays_while_a_run_that_is_held_through_another_was_shown_it(replica):
    run = await replica.search()
    await replica.RecordAnswer(run=run.name, text="The cap is 12 million.")
    hold = (await replica.PlaceHold(**WHY, document_id="cap", with_runs=True)).hold_id
    with pytest.raises(errors.ErasureBlocked, match=hold):
        await replica.EraseDocument(**WHY, document_id="fleet")
    items = await replica.parts("item", "EraseFound", **WHY, text="cargo vessels")
    assert [hold in item.blocked_by for item in items if item.document_id] == [True]
    assert (await replica.DescribeRun(run=run.name)).run.answers[0].text and await left(replica) == set(FIRM)


@pytest.mark.parametrize(
    ("method", "request_"),
    [
        ("EraseFound", {"text": "Tern Leasing"}),
        ("Dispose", {"include_current": True}),
        ("EraseDocument", {"document_id": "fleet"}),
    ],
)
async def test_nothing_is_erased_once_a_hold_of_the_preview_has_ended(site, long_ago, method, request_):
    async with site.serve() as replica:
        with long_ago():
            await replica.ingest(FIRM)
        await replica.SetRetention(**WHY, days=30)
        hold = (await replica.PlaceHold(**WHY, document_id="fleet")).hold_id
        previewed = await fingerprint(replica, method, **WHY, **request_)
        await replica.ReleaseHold(**WHY, hold_id=hold)
        with pytest.raises(errors.FailedPrecondition, match="plan has changed"):
            await getattr(replica, method)(**WHY, **request_, previewed=previewed)
        assert await left(replica) == set(FIRM)
        previewed = await fingerprint(replica, method, **WHY, **request_)
        await getattr(replica, method)(**WHY, **request_, previewed=previewed)
        assert "fleet" not in await left(replica)


async def test_a_script_confirms_the_plan_that_it_previewed(replica):
    erase = "erase", "firm", "cap", "--reason", "A request."
    previewed = (await leafscar(replica, *erase, "--preview", "--json")).lines[0]["fingerprint"]
    await replica.search()
    assert "plan has changed" in (await leafscar(replica, *erase, "--previewed", previewed, status=1)).err
    await leafscar(
        replica, *erase, "--previewed", (await leafscar(replica, *erase, "--preview")).err.split()[-1]
    )
    assert await left(replica) == FIRM.keys() - {"cap"}


async def test_a_name_is_erased_as_a_whole_word(replica):
    await replica.ingest({"ann": "Ann's file.", "report": "The annual report", "plan": "Planning"})
    erase = "erase-found", "Ann", "--reason", "A request.", "--yes"
    assert "--partial would match 2 more" in (await leafscar(replica, "audit", "find", "Ann")).err
    assert "--partial would match 2 more" in (await leafscar(replica, *erase)).err
    assert await left(replica) == {*FIRM, "report", "plan"}
    await leafscar(replica, *erase, "--partial")
    assert await left(replica) == set(FIRM)


@pytest.mark.parametrize(
    ("name", "whole", "parts"),
    [
        ("Ann", ["ann_smith@example.com", "(ANN)", "Joann and Ann"], ["Joann", "Ann2", "Jo\u00adann"]),
        ("O Brien", ["O'Brien said"], ["to Brien", "O'Briens"]),
        ("王小明", ["请联系王小明先生"], []),
        ("김철수", ["김철수는 왔다"], []),
        ("Ann", ["请联系Ann先生"], []),
        ("राम", ["राम ने कहा"], ["रामायण"]),
    ],
)
def test_where_a_word_ends_in_each_script(name, whole, parts):
    assert [SearchTerm(name).is_in(text) for text in (*whole, *parts)] == [True] * len(whole) + [False] * len(
        parts
    )
    assert all(SearchTerm(name, partial=True).is_in(text) for text in (*whole, *parts))


async def test_the_end_of_a_passage_makes_no_new_word(replica):
    texts = {
        f"d{pad}": {"text": f"Joann {'x' * pad}. More.", "sections": [{"start": pad + 8}]}
        for pad in range(5, 12)
    }
    await replica.ingest(texts)
    assert await replica.parts("item", "FindText", text="Ann") == []


async def test_a_disposal_leaves_current_versions_and_bars_nothing(site, long_ago):
    async with site.serve() as replica:
        with long_ago():
            await replica.ingest({"policy": "The first.", "other": "Another."})
            await replica.ingest({"policy": "The second."})
        await replica.SetRetention(**WHY, days=30)
        dispose = "dispose", "firm", "--reason", "Schedule", "--yes", "--json"
        assert [each["version"] for each in (await leafscar(replica, *dispose)).lines] == [1]
        assert await replica.parts("item", "Dispose", **WHY) == []
        assert await left(replica) == {"policy", "other"}
        await leafscar(replica, *dispose, "--include-current")
        assert await left(replica) == set()
        assert await outcome(replica, {"policy": "The second."}) == facts.INGESTED_ADDED
        assert await replica.problems() == []


async def test_only_an_admin_overrides_the_retention_period(replica):
    await replica.SetRetention(**WHY, days=2190)
    officer, run = await replica.user("officer", "records"), await replica.search()
    for method, request in {
        "EraseDocument": WHY | {"document_id": "cap"},
        "EraseFound": WHY | {"text": "TL-204"},
        "EraseRun": {"run": run.name, "reason": "A request."},
    }.items():
        with pytest.raises(errors.PermissionDenied, match="Only an admin"):
            await getattr(officer, method)(**request, override_retention="x")
    assert await left(replica) == set(FIRM)
    await replica.EraseDocument(**WHY, document_id="cap", override_retention="A court's order.")
    assert await left(replica) == FIRM.keys() - {"cap"}


async def test_selectors_ignore_case_and_unicode_form(replica):
    await replica.ingest({"Verträge/deed": {"text": "A deed.", "metadata": {"client": "Müller"}}})
    portal = await replica.user("Portal", "search", "delegate")
    run = await portal.acting_for("Inès@x").search(labels={"Client": "Straße"})
    for selector in (
        {"users": ["ine\u0300s@X"]},
        {"labels": {"client": "STRASSE"}},
        {"caller": "key:portal"},
    ):
        assert [each.name for each in (await replica.ListRuns(selector=selector)).runs] == [run.name]
        assert (await replica.PlaceHold(**WHY, runs=selector)).runs == 1
    for field, operator, value in (
        ("client", "EQUALS", "MU\u0308LLER"),
        ("$id", "STARTS_WITH", "vertra\u0308ge/"),
    ):
        filter_ = {"field": field, "operator": f"OPERATOR_{operator}", "values": [{"string_value": value}]}
        assert (await replica.PlaceHold(**WHY, documents={"filters": [filter_]})).documents == 1
    assert [
        item.user for item in await replica.parts("item", "EraseFound", user="INÈS@X", preview=True)
    ].count("Inès@x")


@pytest.mark.parametrize(
    "typed", ['client="Smith, Jones"', "client=Smith, Jones", 'client="smith, jones", year=2020']
)
async def test_a_hold_means_the_same_in_the_console_and_on_the_command_line(site, typed):
    async with site.serve(**HTTP) as replica:
        await replica.ingest(
            {"deed": {"text": "A deed.", "metadata": {"client": "Smith, Jones", "year": 2020}}}
        )
        await replica.search(labels={"client": "Smith, Jones", "year": "2020"})
        async with browsing(replica) as reader:
            form = await reader.get("/requests/holds/new")
            placed = await reader.submit(form, "/new", metadata=typed, label=typed, reason="Case 1")
        assert "1 document so far" in placed.text and "1 search so far" in placed.text
        await leafscar(
            replica, "hold", "place", "firm", "--filter", typed, "--label", typed, "--reason", "Case 1"
        )
        one, other = (await replica.ListHolds(corpus="firm")).holds
        assert (one.documents, one.runs) == (other.documents, other.runs)


async def test_an_erased_text_is_refused_under_any_id_and_in_a_corpus_made_again(replica):
    text = "\n\n".join(
        f"{n}. Ines complained of the café on day {n}, " + "and again " * 60 for n in range(1, 9)
    )
    await replica.ingest({"grievance.txt": text})
    twice = [await replica.EraseDocument(**WHY, document_id="grievance.txt") for _ in range(2)]
    assert [each.erasure.erased_before for each in twice] == [False, True]
    saved_again = text.replace("\n", "\r\n").replace("é", "e\u0301")
    assert await outcome(replica, {"renamed.txt": saved_again}) == facts.INGESTED_ERASED
    assert await outcome(replica, {"cap": text}) == facts.INGESTED_ERASED
    assert await outcome(replica, {"renamed.txt": text}, corpus="other") == facts.INGESTED_ADDED
    await replica.DeleteCorpus(corpus="firm")
    assert await outcome(replica, {"grievance.txt": text}) == facts.INGESTED_ERASED
    assert await outcome(replica, {"grievance.txt": text}, allow_erased=True) == facts.INGESTED_ADDED
    assert await outcome(replica, {"grievance.txt": text}) == facts.INGESTED_UNCHANGED


async def test_disposal_keeps_the_name_on_a_run_that_a_young_fork_keeps(site, long_ago):
    async with site.serve(script=Script(calls(grep("Tern")), calls(prune("1_0")), answer("2_0"))) as replica:
        with long_ago():
            await replica.ingest(FIRM)
            run = await replica.acting_for("ada").search(policy="script")
        await replica.ForkRun(run=run.name, restore=["1_0"])
        await replica.SetRetention(corpus="firm", days=30, reason="Policy.")
        await replica.Dispose(corpus="firm", reason="The schedule.")
        assert (await replica.DescribeRun(run=run.name)).run.user == "ada"
