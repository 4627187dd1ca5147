"""Finding a person, erasing them, holding a matter, and disposal."""

from datetime import UTC, datetime

import pytest

from leafscar import errors
from leafscar.governance.retention import items
from leafscar.record.bundle import verify_bundle
from leafscar.record.certificate import verify_certificates
from leafscar.record.package import verify_package
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.retention_pb2 import Item
from tests.services.governance.test_erasure import PHRASE, QUOTING, places_holding
from tests.support.completions import answer, calls, grep
from tests.support.site import FIRM, Script, documents_of

WHY = {"reason": "The data subject asked."}
MATTER = {"field": "matter", "operator": "OPERATOR_EQUALS", "values": [{"string_value": "petrel"}]}


def named(found):
    return sorted(
        (Item.Kind.Name(i.kind)[5:].lower(), i.document_id or i.run or i.user, *i.places) for i in found
    )


async def blocked_by(replica, document="", run="", **fields):
    if run:
        return (await replica.EraseRun(run=run, preview=True)).erasure.blocked_by
    return (
        await replica.EraseDocument(corpus="firm", document_id=document, preview=True, **fields)
    ).erasure.blocked_by


async def test_find_lists_every_place_and_erasing_them_leaves_no_trace(site, monkeypatch):
    monkeypatch.setattr(items, "PAGE", 2)
    policies = {"unaware": Script(calls(grep("TL-204")), answer("4_0"))}
    async with site.serve(script=Script(*QUOTING), policies=policies) as replica, site.serve() as other:
        await replica.ingest(FIRM)
        reasoned = (await replica.search(policy="script")).name
        await replica.ingest(
            {"chair": "The committee had a chair.", "note": {"text": "zyxwvut’s ill", "readers": ["hr"]}}
        )
        await replica.ingest({"tagged": {"text": "A memo.", "metadata": {"about": [PHRASE]}}})
        asked, labelled, answered, for_them, clean = [
            (await who.search(policy="unaware", **fields)).name
            for who, fields in (
                (replica, {"query": f"Who is {PHRASE}?"}),
                (replica, {"labels": {"client": PHRASE}}),
                (replica, {}),
                (replica.acting_for(f"{PHRASE}@example.com"), {}),
                (replica, {}),
            )
        ]
        await replica.RecordAnswer(run=answered, text=f"Ask {PHRASE}.")
        officer = await other.user("officer", "records", corpus="*")

        found = await officer.parts("item", "FindText", text=" ZYXWVÜT ")
        assert named(found) == sorted(
            [
                ("answer", answered, "text"),
                ("document", "chair", "text"),
                ("document", "note", "text"),
                ("document", "tagged", "metadata"),
                ("run", asked, "query"),
                ("run", labelled, "labels"),
                ("run", reasoned, "reasoning", "calls", "output"),
                ("user", f"{PHRASE}@example.com", "name"),
            ]
        )
        excerpts = {item.document_id: item.excerpt for item in found}
        assert ("quetzal" in excerpts["chair"], excerpts["note"]) == (True, "")
        progress = await officer.parts("progress", "FindText", text="no such words")
        assert len(progress) > 3 and progress[-1].done == progress[-1].total == 15

        [seen] = await officer.parts("fingerprint", "EraseFound", text=PHRASE, preview=True)
        [erasure] = await officer.parts("erasure", "EraseFound", text=PHRASE, previewed=seen, **WHY)
        assert (erasure.versions, erasure.run_count, erasure.queries, erasure.names, erasure.terms) == (
            3,
            4,
            2,
            1,
            2,
        )
        assert places_holding(site) == set()
        assert (await replica.GetDocument(corpus="firm", document_id="chair")).chunks
        assert (await replica.ingest({"note": "Again."})).outcomes[0].ingested == facts.INGESTED_ERASED
        runs = {run.name: run for run in await replica.listed()}
        assert [runs[name].query for name in (asked, reasoned, clean)] == ["", "vessel lease", "vessel lease"]
        assert runs[for_them].user.startswith("users/") and not runs[for_them].erased
        for name in runs:
            verify_bundle(await replica.bundle(name), site.keys.verifier_keys)
        await replica.Rebuild()
        assert (await replica.warnings(), places_holding(site)) == ([], set())


async def test_find_sees_a_name_across_two_passages_and_in_a_deleted_corpus(replica):
    await replica.CreateCorpus(name="old", chunk_tokens=50)
    words = [f"w{number}" for number in range(2000)]
    await replica.ingest({"long": " ".join(words)}, corpus="old")
    last = (await replica.GetDocument(corpus="old", document_id="long")).chunks[0].passage.text.split()[-1]
    await replica.DeleteCorpus(corpus="old")
    [found] = await replica.parts("item", "FindText", text=f"{last}\n{words[words.index(last) + 1]}")
    assert (found.corpus, found.document_id) == ("old", "long")
    assert await replica.parts("item", "FindText", corpus="firm", text="w17") == []


async def test_an_erasure_by_text_is_refused_where_it_would_go_wrong(replica):
    [seen] = await replica.parts("fingerprint", "EraseFound", text=PHRASE, preview=True)
    await replica.ingest({"late": f"{PHRASE} again."})
    for fields, cause in (
        ({"previewed": seen, **WHY}, "plan has changed"),
        ({"reason": f"{PHRASE} asked."}, "must not hold"),
        ({}, "Give a reason"),
        ({"keep": ["chiar"], **WHY}, "is to be kept"),
        ({"text": "e.", **WHY}, "three letters"),
    ):
        with pytest.raises(errors.LeafscarError, match=cause):
            await replica.EraseFound(**{"text": PHRASE} | fields)
    await replica.EraseFound(text=PHRASE, keep=["chair"], **WHY)
    assert named(await replica.parts("item", "FindText", text=PHRASE)) == [("document", "chair", "text")]


async def test_past_erasures_are_listed_newest_first_in_their_own_corpus(replica):
    await replica.ingest({"cap": "Another."}, corpus="other")
    officer = await replica.user("officer", "records")
    first = (await officer.EraseDocument(corpus="firm", document_id="cap", **WHY)).erasure
    await replica.EraseDocument(corpus="other", document_id="cap", **WHY)
    await officer.SetRetention(corpus="firm", days=30, reason="Policy.")
    with pytest.raises(errors.ErasureBlocked):
        await officer.EraseDocument(corpus="firm", document_id="fleet", **WHY)
    await replica.EraseDocument(corpus="firm", document_id="fleet", override_retention="An order.", **WHY)

    newest = await officer.ListErasures(corpus="firm", page_size=1)
    oldest = await officer.ListErasures(corpus="firm", page_size=1, page_token=newest.next_page_token)
    assert [(e.caller, e.reason, e.override_retention) for e in (*newest.erasures, *oldest.erasures)] == [
        ("admin", WHY["reason"], "An order."),
        ("key:officer", WHY["reason"], ""),
    ]
    assert (oldest.erasures[0].erasure, oldest.next_page_token) == (first, "")


async def test_retention_can_be_overridden_and_a_hold_cannot(site, replica):
    await replica.ingest({"held": f"{PHRASE} is a witness."})
    officer = await replica.user("officer", "records")
    await officer.SetRetention(corpus="firm", days=30, reason="Policy.")
    with pytest.raises(errors.PermissionDenied, match="shorten"):
        await officer.SetRetention(corpus="firm", days=29, reason="Policy.")
    hold = (await officer.PlaceHold(corpus="firm", document_id="held", reason="Litigation.")).hold_id
    asked = {"corpus": "firm", "text": PHRASE, **WHY}

    causes = {i.document_id: i.blocked_by for i in await officer.parts("item", "EraseFound", **asked)}
    assert "retention period" in causes["chair"] and hold in causes["held"]
    admin = await replica.user("head", "admin")
    [erasure] = await admin.parts("erasure", "EraseFound", override_retention="A court order.", **asked)
    assert erasure.versions == 1 and hold in erasure.blocked_by
    with pytest.raises(errors.ErasureBlocked, match=hold):
        await admin.EraseDocument(corpus="firm", document_id="held", override_retention="An order.", **WHY)

    lines = b"".join(
        p.data for p in await officer.ExportCertificate(corpus="firm", erasure_id=erasure.id)
    ).splitlines()
    [certified] = verify_certificates(lines, site.keys.verifier_keys)
    applied = certified.erasure.erasure_applied
    assert (certified.by, certified.corpus, list(applied.versions)) == ("key:head", "firm", [6])
    assert (applied.retention_overridden, applied.content.override_retention) == (True, "A court order.")
    for old, new in ((b"court", b"whim "), (b"[6]", b"[7]"), (b'"erasure": "', b'"erasure": "x')):
        with pytest.raises(errors.LeafscarError):
            verify_certificates([line.replace(old, new) for line in lines], site.keys.verifier_keys)


async def test_old_versions_go_and_the_corrected_one_stays_with_its_readers(site, replica):
    saw = await replica.search("quetzal")
    for text in (f"{PHRASE}, again.", "Corrected."):
        await replica.ingest({"chair": {"text": text, "readers": ["board"]}})
    for versions, cause in (([8], "is the latest"), ([1], "no version 1")):
        with pytest.raises(errors.InvalidArgument, match=cause):
            await replica.EraseDocument(corpus="firm", document_id="chair", versions=versions, **WHY)
    await replica.EraseDocument(corpus="firm", document_id="chair", versions=[7], **WHY)
    assert not (await replica.DescribeRun(run=saw.name)).run.erased and await replica.problems() == []
    await replica.EraseDocument(corpus="firm", document_id="chair", old_versions=True, **WHY)
    await replica.Rebuild()
    assert (await replica.DescribeRun(run=saw.name)).run.erased
    assert (places_holding(site), await replica.warnings()) == (set(), [])
    assert "chair" not in documents_of(await replica.search("Corrected"))
    assert "chair" in documents_of(await replica.acting_for("ada", "board").search("Corrected"))


async def test_a_users_name_is_erased_from_one_corpus_at_a_time_unless_their_runs_are_held(site, replica):
    await replica.ingest(FIRM, corpus="other")
    ours, theirs = [(await replica.acting_for("ada").search(corpus=name)).name for name in ("firm", "other")]
    await replica.ListRuns(corpus="firm", selector={"users": ["ada"]})
    hold = (await replica.PlaceHold(corpus="firm", runs={"users": ["ada"]}, reason="Inquiry.")).hold_id
    stays = {
        i.kind: bool(i.blocked_by)
        for i in await replica.parts("item", "EraseFound", corpus="firm", user="ada", **WHY)
    }
    assert stays == {Item.KIND_USER: True, Item.KIND_HOLD: True}

    await replica.ReleaseHold(corpus="firm", hold_id=hold, reason="Closed.")
    await replica.EraseFound(corpus="firm", user="ada", **WHY)
    assert site.sql("SELECT count(*) FROM contents WHERE position('\"ada\"' IN body) > 0") == [(1,)]
    assert [run.name for run in (await replica.ListRuns(selector={"users": ["ada"]})).runs] == [theirs]
    with pytest.raises(errors.NotFound):
        await replica.acting_for("ada").GetRun(run=ours)
    assert verify_bundle(await replica.bundle(ours), site.keys.verifier_keys).erasures
    assert await replica.warnings() == []
    site.tamper("DELETE FROM contents WHERE starts_with(stream, 'users/')")
    assert "no erasure accounts" in (await replica.problems())[0].message


async def test_a_hold_covers_what_its_selectors_match_later_and_what_its_runs_saw(site):
    policies = {
        name: Script(calls(grep(pattern)), answer())
        for name, pattern in (("cap", "TL-204"), ("both", "deal|canteen"))
    }
    async with site.serve(policies=policies) as replica:
        await replica.ingest(FIRM | {"early": {"text": "A start.", "metadata": {"matter": "petrel"}}})
        selectors = {"runs": {"labels": {"matter": "petrel"}}, "documents": {"filters": [MATTER]}}
        hold = (await replica.PlaceHold(corpus="firm", with_runs=True, reason="Suit.", **selectors)).hold_id
        await replica.ingest(
            {"later": {"text": "The deal.", "metadata": {"matter": "petrel"}, "readers": ["hr"]}}
        )
        await replica.ingest({"early": "It lost its metadata."})
        labelled = (await replica.search(policy="cap", labels={"matter": "petrel", "by": "x"})).name
        saw_it = (await replica.acting_for("ada", "hr").search(policy="both")).name
        free = (await replica.search(policy="both", labels={"matter": "other"})).name
        await replica.Rebuild()

        for held in (
            {"document": "early"},
            {"document": "later"},
            {"run": labelled},
            {"document": "cap"},
            {"run": saw_it},
            {"document": "canteen"},
        ):
            assert hold in await blocked_by(replica, **held), held
        assert await blocked_by(replica, run=free) == ""
        [listed] = (await replica.ListHolds(corpus="firm")).holds
        assert (listed.runs.labels["matter"], listed.documents.filters[0].field, listed.with_runs) == (
            "petrel",
            "matter",
            True,
        )
        assert not any(b"petrel" in record for (record,) in site.sql("SELECT record FROM events"))

        site.tamper("DELETE FROM contents WHERE stream LIKE '%/retention' AND seq = 1")
        with pytest.raises(errors.LedgerBroken, match="hold in force"):
            await blocked_by(replica, "later")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"documents": {"filters": [MATTER]}}, "No document in firm has"),
        ({"documents": {"ids": ["chiar"]}}, "no document"),
        ({"runs": {"runs": ["runs/none"]}}, "no run"),
        ({"runs": {"users": [""]}}, "empty"),
        ({"runs": {"caller": "portal"}}, "key:NAME"),
        ({"runs": {}, "document_id": "cap"}, "or else"),
        ({"runs": {}, "with_runs": True}, "no document is named"),
    ],
)
async def test_a_hold_that_would_cover_nothing_by_a_slip_is_refused(shared_replica, fields, cause):
    with pytest.raises(errors.LeafscarError, match=cause):
        await shared_replica.PlaceHold(corpus="firm", reason="Suit.", **fields)


async def test_disposal_takes_what_is_due_and_leaves_what_is_young_held_or_seen_since(
    site, long_ago, monkeypatch
):
    monkeypatch.setattr(items, "PAGE", 2)
    policies = {name: Script(calls(grep(FIRM[name][:15])), answer()) for name in FIRM}
    async with site.serve(policies=policies) as replica:
        with long_ago():
            await replica.ingest(FIRM)
            await replica.ingest(FIRM, corpus="other")
            due = (await replica.acting_for("gone").search(policy="chair")).name
            await replica.acting_for("gone").RecordAnswer(run=due, text=PHRASE)
            held = (await replica.search(policy="cap", labels={"matter": "17"})).name
            await replica.acting_for("busy").GetCorpus(corpus="firm")
        await replica.acting_for("busy").search(policy="canteen")
        await replica.ingest({"fleet": "The fleet has grown."})
        await replica.PlaceHold(corpus="firm", runs={"labels": {"matter": "17"}}, reason="Suit.")
        with pytest.raises(errors.FailedPrecondition, match="no retention period"):
            await replica.Dispose(corpus="firm", preview=True)
        await replica.SetRetention(corpus="firm", days=90, reason="Policy.")

        async def listing(**fields):
            found = await replica.parts("item", "Dispose", corpus="firm", **fields)
            return {item.document_id or item.run or item.user: not item.blocked_by for item in found}

        assert await listing(preview=True, documents={}) == {"fleet": True}
        assert await listing(preview=True, runs={"users": ["gone"]}) == {due: True}
        assert await listing(preview=True, due_by=datetime(2000, 1, 1, tzinfo=UTC)) == {}
        going, staying = (due, "gone", "purchase", "fleet", "parking", "chair"), (held, "cap", "canteen")
        expected = dict.fromkeys(going, True) | dict.fromkeys(staying, False)
        everything = {"include_current": True, "reason": "The schedule."}
        assert await listing(preview=True, **everything) == await listing(**everything) == expected
        assert await listing(**everything) == dict.fromkeys(staying, False)
        assert {each.id for each in (await replica.ListDocuments(corpus="firm")).documents} == {
            "cap",
            "canteen",
            "fleet",
        }
        assert [i.corpus for i in await replica.parts("item", "FindText", text=PHRASE)] == ["other"]
        assert await replica.warnings() == []


async def test_a_run_that_fuses_rollouts_saw_what_they_were_shown(site):
    async with site.serve(script=Script(calls(grep("TL-204|canteen")), answer("4_0"))) as replica:
        await replica.ingest(FIRM)
        run = (await replica.search(policy="script", rollouts=2)).name
        await replica.RecordAnswer(run=run, text="Ask Qwertz.")
        package = await replica.package(corpus="firm", selector={"document_id": "canteen"})
        assert [
            each["run"] for each in verify_package(package, site.keys.verifier_keys).manifest["runs"]
        ] == [run]
        hold = await replica.PlaceHold(corpus="firm", document_id="canteen", with_runs=True, reason="Suit.")
        found = await replica.parts("item", "EraseFound", text="Qwertz", **WHY)
        assert [hold.hold_id in item.blocked_by for item in found if item.run] == [True]


async def test_a_request_keeps_no_id_of_an_erased_document_and_no_name_of_an_erased_user(site, replica):
    await replica.ingest({f"{PHRASE}.md": "A staff record."})
    await replica.ListRuns(corpus="firm", selector={"document_id": f"{PHRASE}.md", "labels": {"a": "b"}})
    for document in ("chair", f"{PHRASE}.md"):
        await replica.EraseDocument(corpus="firm", document_id=document, **WHY)
    assert places_holding(site) == set()

    await replica.acting_for("qwertz").search()
    await replica.FindText(text="Qwertz")
    await replica.EraseFound(user="qwertz", **WHY)
    assert places_holding(site, "qwertz") == set()


async def test_a_hold_on_one_corpus_does_not_keep_the_terms_of_requests_about_all(replica):
    await replica.ingest({"note": "Qwertz is ill."}, corpus="other")
    await replica.PlaceHold(corpus="firm", reason="Suit.")
    await replica.FindText(text="Qwertz")
    assert [item.blocked_by for item in await replica.parts("item", "EraseFound", text="Qwertz", **WHY)] == [
        ""
    ] * 2


async def test_find_calls_a_deleted_corpus_by_its_id_once_its_name_is_taken(replica):
    await replica.DeleteCorpus(corpus="firm")
    await replica.ingest({"chair": "The committee has a new chair."})
    [found] = await replica.parts("item", "FindText", text=PHRASE)
    await replica.EraseDocument(corpus=found.corpus, document_id=found.document_id, **WHY)
    assert [item for item in await replica.parts("item", "FindText", text=PHRASE) if item.version] == []
    assert (await replica.GetDocument(corpus="firm", document_id="chair")).chunks


async def test_a_reviewer_cannot_learn_whose_searches_the_suspects_are_from(replica):
    reviewer, auditor = [await replica.user(role, role) for role in ("review", "audit")]
    for selector in ({"users": ["ada"]}, {"caller": "key:portal"}, {"labels": {"matter": "17"}}):
        assert (await auditor.ListSuspects(corpus="firm", selector=selector)).waiting == 0
        with pytest.raises(errors.PermissionDenied, match="audit role"):
            await reviewer.ListSuspects(corpus="firm", selector=selector)
    assert (await reviewer.ListSuspects(corpus="firm", selector={"since": datetime.now(UTC)})).waiting == 0
