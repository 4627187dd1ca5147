"""A restore reopens nothing, and repeats only what was really erased, in any order of restores."""

import shutil
from contextlib import asynccontextmanager

import pytest

from leafscar import errors
from leafscar.governance.retention.plan import Plan
from leafscar.operations.repairs import recovery
from leafscar.v1 import service_facts_pb2 as facts
from tests.services.governance.test_plans import WHY, left, outcome
from tests.services.operations.test_restore import backup_of, recover
from tests.support.site import FIRM, documents_of
from tests.support.web import browsing

THREE = {"one": "The first deed.", "two": "The second deed.", "three": "The third deed."}


@pytest.fixture
async def first(site):
    """A backup of the firm."""
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    with backup_of(site) as backup:
        yield backup


@asynccontextmanager
async def restored(backup):
    async with backup.serve() as replica:
        await recover(replica)
        yield replica
        assert await replica.problems() == []


def erase_as_release_2_did(patched):
    """By numbers alone, which a restore then gave again."""
    fact = Plan.fact.fget

    def without_hashes(plan):
        (made := fact(plan)).ClearField("taken")
        return made

    patched.setattr(Plan, "fact", property(without_hashes))
    patched.setattr(recovery, "_SKIP_TO", "SELECT %s")


@pytest.mark.parametrize("by_numbers", [False, True])
async def test_a_second_restore_erases_nothing_that_nobody_named(site, first, monkeypatch, by_numbers):
    async with site.serve() as replica:
        await replica.ingest(THREE)
        await replica.PlaceHold(**WHY, documents={"ids": THREE})
    with monkeypatch.context() as patched:
        if by_numbers:
            erase_as_release_2_did(patched)
        async with restored(first) as replica:
            await replica.ingest({"other": "Zebedee's file."})
            assert (await replica.GetDocument(corpus="firm", document_id="other")).document.version == (
                7 if by_numbers else 10
            )
            await replica.EraseFound(**WHY, text="Zebedee")
            await replica.ingest({"cap": "A corrected cap."})
            await replica.EraseDocument(**WHY, document_id="cap", old_versions=True)
    async with restored(site) as replica:
        assert await left(replica) == {*FIRM, *THREE} - {"cap"}


async def test_a_run_that_has_an_erased_runs_request_id_is_spared(site, first):
    async with site.serve() as replica:
        kept = await replica.search("Kept.", request_id="1")
    async with restored(first) as replica:
        assert (await replica.search("Erased.", request_id="1")).name == kept.name
        await replica.EraseRun(run=kept.name, reason="A request.")
    async with restored(site) as replica:
        assert (await replica.DescribeRun(run=kept.name)).run.query == "Kept."


async def test_a_correction_is_not_refused_after_a_restore_and_its_past_stays_closed(site):
    def secret(text):
        return {"memo": {"text": text, "readers": ["legal"]}}

    async with site.serve() as replica:
        await replica.ingest({"memo": "A first draft."})
        await replica.ingest(secret("Zebedee is ill."))
    with backup_of(site) as backup:
        async with site.serve() as replica:
            await replica.ingest(secret("Someone is ill."))
            await replica.EraseDocument(**WHY, document_id="memo", versions=[2])
        async with restored(backup) as replica:
            assert [
                each.erased
                for each in (await replica.ListVersions(corpus="firm", document_id="memo")).versions
            ] == [
                False,
                True,
            ]
            await replica.Rebuild()
            with pytest.raises(errors.NotFound):
                await (await replica.user("outsider", "search")).GetDocument(
                    corpus="firm", document_id="memo", version=1
                )
            assert await outcome(replica, secret("Zebedee is ill.")) == facts.INGESTED_ERASED
            assert await outcome(replica, secret("Someone is ill.")) == facts.INGESTED_ADDED


@pytest.mark.parametrize("published_at_once", [True, False])
async def test_what_was_narrowed_or_deleted_after_the_backup_is_not_served(site, published_at_once):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        await replica.ingest(FIRM, corpus="ended")
        token = (await replica.user("outsider", "search", corpus="*")).token
        earlier = await replica.with_token(token).search()
    with backup_of(site) as backup:
        async with site.serve() as replica:
            await replica.ingest({"cap": {"text": FIRM["cap"], "readers": ["legal"]}})
            await replica.DeleteDocuments(corpus="firm", document_ids=["fleet", "chair"])
            await replica.ingest({"chair": "Another document, under the same id."})
            await replica.DeleteCorpus(corpus="ended")
        if not published_at_once:  # As release 0.2.0 leaves it, until this one has started.
            shutil.rmtree(site.checkpoints / "documents")
            async with site.serve():
                pass
        async with backup.serve() as replica:
            again, _ = await recover(replica)
            assert all(
                each in again
                for each in ("Deleted documents in firm: 2", "readers in firm: 1", "ended was deleted")
            )
            outsider, lawyer = (
                replica.with_token(token),
                await replica.user("lawyer", "search", groups=["legal"]),
            )
            for as_of in (None, earlier.create_time):
                assert set(documents_of(await outsider.search(as_of=as_of))) == {
                    "purchase",
                    "canteen",
                    "parking",
                }
            assert "cap" in documents_of(await lawyer.search())
            with pytest.raises(errors.PermissionDenied):
                await outsider.GetRun(run=earlier.name)
            with pytest.raises(errors.NotFound):
                await outsider.search(corpus="ended")


async def test_an_erased_text_is_refused_after_a_restore_that_lost_its_corpus(site, first):
    async with site.serve() as replica:
        for corpus in ("firm", "later"):
            await replica.ingest({"grievance": "Zebedee complained."}, corpus=corpus)
            await replica.EraseDocument(**WHY | {"corpus": corpus}, document_id="grievance")
    async with restored(first) as replica:
        for corpus in ("firm", "later"):
            assert (
                await outcome(replica, {"renamed": "Zebedee complained."}, corpus=corpus)
                == facts.INGESTED_ERASED
            )


async def test_a_later_hold_does_not_bring_erased_text_back(site, first):
    async with site.serve() as replica:
        await replica.EraseDocument(**WHY, document_id="chair")
        await replica.PlaceHold(**WHY)
    async with restored(first) as replica:
        assert first.sql("SELECT count(*) FROM passages WHERE version = 6") == [(0,)]
        assert await left(replica) == FIRM.keys() - {"chair"}


async def test_a_held_run_that_an_erasure_never_met_stays_whole(site, first):
    async with site.serve() as replica:
        run = await replica.search(labels={"matter": "17"})
        await replica.RecordAnswer(run=run.name, text="The chair is Inès.")
        hold = (await replica.PlaceHold(**WHY, runs={"labels": {"matter": "17"}})).hold_id
    async with restored(first) as replica:
        await replica.EraseDocument(**WHY, document_id="chair")
    async with site.serve() as replica:
        assert hold in (await recover(replica))[1]
        assert (await replica.DescribeRun(run=run.name)).run.answers[0].text == "The chair is Inès."
        assert "chair" not in await left(replica)
        assert (await (await replica.user("auditor", "audit")).DescribeRun(run=run.name)).run.withheld


async def test_a_replica_serves_nothing_until_it_has_seen_the_checkpoints(site, bucket, nowhere):
    where = bucket.settings()
    async with site.serve(**where) as replica:
        await replica.ingest(FIRM)
    async with site.serve(**where | {"s3_endpoint_url": nowhere}) as replica:
        with pytest.raises(errors.Unavailable, match="restored from a backup"):
            await replica.search()


async def test_a_corpus_that_a_restore_lost_binds_a_later_backup_of_it(site, first):
    late = {"corpus": "late", "reason": "A request."}
    async with site.serve() as replica:
        await replica.ingest(THREE, corpus="late")
    async with restored(first) as replica:
        assert (await replica.GetCorpus(corpus="late")).corpus.documents == 0
        await replica.ingest(
            {id_: {"text": THREE[id_], "readers": ["board"]} for id_ in THREE}, corpus="late"
        )
        await replica.EraseDocument(**late, document_id="one")
        await replica.DeleteDocuments(corpus="late", document_ids=["two"])
        await replica.PlaceHold(**late, document_id="three")
    async with restored(site) as replica:
        [only] = (await replica.ListDocuments(corpus="late")).documents
        assert (only.id, only.readers) == ("three", ["board"])
        assert await replica.parts("item", "FindText", corpus="late", text="first deed") == []
        with pytest.raises(errors.ErasureBlocked):
            await replica.EraseDocument(**late, document_id="three")


async def test_what_came_and_went_after_the_backup_is_accounted_for_and_every_page_tells_of_the_loss(
    site, first
):
    async with site.serve() as replica:
        await replica.ingest(THREE, corpus="late")
        erasure = (await replica.EraseDocument(corpus="late", document_id="one", reason="Asked.")).erasure
        await replica.DeleteCorpus(corpus="late")
        hold = (await replica.PlaceHold(**WHY)).hold_id
        await replica.ReleaseHold(**WHY, hold_id=hold)
        run = await replica.search()
    async with first.serve(http_listen="127.0.0.1:0") as replica:
        _, lost = await recover(replica)
        assert f"Hold {hold} in firm was placed and released, so it needs nothing." in lost
        assert [past.erasure.id for past in (await replica.ListErasures()).erasures] == [erasure.id]
        assert [each.name for each in (await replica.ListCorpora()).corpora] == ["firm"]
        async with browsing(replica) as reader:
            assert "It may have been lost" in (await reader.get(f"/{run.name}", 404)).text
        async with browsing(await replica.user("clerk", "search")) as reader:
            assert "A restore from a backup lost" in (await reader.get("/search")).tree.text_content()
        assert await replica.problems() == []


async def test_a_hold_by_filter_covers_a_document_whose_metadata_a_restore_lost(site, first):
    matter = {"field": "matter", "operator": "OPERATOR_EQUALS", "values": [{"string_value": "A"}]}
    async with site.serve() as replica:
        await replica.ingest({"cap": {"text": FIRM["cap"], "metadata": {"matter": "A"}}, "fleet": "It grew."})
        await replica.PlaceHold(**WHY, documents={"filters": [matter]})
    async with restored(first) as replica:
        with pytest.raises(errors.ErasureBlocked):
            await replica.EraseDocument(**WHY, document_id="cap")
        await replica.ingest({"fleet": "It grew."})
        for free in ("fleet", "canteen"):
            assert (await replica.EraseDocument(**WHY, document_id=free)).erasure.versions


async def test_a_backup_that_an_earlier_restore_had_lost_says_what_no_erasure_met(site, first):
    async with site.serve() as replica:
        app = await replica.user("app", "search")
        for _ in range(3):
            await replica.acting_for("zed").search()
    async with restored(first) as replica:
        await replica.acting_for("zed").GetCorpus(corpus="firm")
        [erasure] = await replica.parts("erasure", "EraseFound", **WHY, user="zed")
        await replica.RevokeApiKey(id=(await replica.CreateApiKey(name="app")).id)
    async with site.serve() as replica:
        done = await replica.Recover(reason="A test.")
        assert 0 < done.recovery.lost_from < done.recovery.lost_to
        assert [erasure.id in each.description for each in done.changes if not each.restored] == [True]
        with pytest.raises(errors.Unauthenticated):
            await replica.with_token(app.token).search()


async def test_a_restricted_document_that_a_restore_lost_does_not_come_back_public(site, first):
    async with site.serve() as replica:
        for corpus in ("firm", "late"):
            await replica.ingest(
                {"will": {"text": "A will.", "readers": ["board"]}, "menu": "Soup."}, corpus=corpus
            )
    async with restored(first) as replica:
        for corpus in ("firm", "late"):
            again = await replica.ingest({"will": "A will.", "menu": "Soup."}, corpus=corpus)
            assert [each.ingested for each in again.outcomes] == [
                facts.INGESTED_RESTRICTED,
                facts.INGESTED_ADDED,
            ]
