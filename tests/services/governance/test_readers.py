"""One rule says who may read a document, whichever role asks and through whichever RPC."""

import asyncio

import pytest

from leafscar import errors
from leafscar.audit.export import Prover
from leafscar.v1.service_facts_pb2 import INGESTED_ADDED, INGESTED_RESTRICTED
from tests.services.governance.test_erasure import ERASE
from tests.support.completions import answer, calls, grep
from tests.support.identity import Issuer
from tests.support.site import FIRM, Script, documents_of

SECRET = {
    "text": "The merger is codenamed Petrel.",
    "title": "Gannet Marine",
    "metadata": {"deal": "Fulmar"},
    "readers": ["board"],
}


async def test_a_deleted_document_does_not_lose_its_readers_by_omission(replica):
    await replica.ingest({"secret": SECRET})
    await replica.DeleteDocuments(corpus="firm", document_ids=["secret"])
    [outcome] = (await replica.ingest({"secret": SECRET["text"]})).outcomes
    assert (outcome.ingested, "--allow-public" in outcome.cause) == (INGESTED_RESTRICTED, True)
    assert "secret" not in documents_of(await replica.search("Petrel"))
    [outcome] = (await replica.ingest({"secret": SECRET["text"]}, allow_public=True)).outcomes
    assert outcome.ingested == INGESTED_ADDED


async def test_judging_a_restricted_document_is_answered_as_for_an_absent_one(site):
    async with site.serve(script=Script(calls(grep("Petrel")), answer("7_0"))) as replica:
        await replica.ingest(FIRM | {"secret": SECRET})
        run = (await (await replica.user("in", "search", groups=["board"])).search(policy="script")).name
        outsider, refusals = await replica.user("out", "review"), set()
        for subject in ({"document_id": "secret"}, {"document_id": "absent"}, {"chunk_id": "7_0"}):
            with pytest.raises(errors.NotFound) as refused:
                await outsider.RecordJudgment(run=run, **subject)
            refusals.add(str(refused.value))
        assert len(refusals) == 1
        await (await replica.user("rev", "review", groups=["board"])).RecordJudgment(
            run=run, document_id="secret"
        )
    assert site.sql("SELECT count(*) FROM audit.events WHERE fact = 'judgmentRecorded'") == [(1,)]


@pytest.mark.parametrize(
    ("role", "groups", "knows_id", "has_details", "has_text"),
    [
        ("search", [], False, False, False),
        ("search", ["board"], True, True, True),
        ("ingest", [], True, False, False),
        ("ingest", ["board"], True, True, True),
        ("review", [], False, False, False),
        ("audit", [], True, False, False),
        ("audit", ["board"], True, True, True),
        ("admin", [], True, True, True),
    ],
)
async def test_what_each_role_learns_of_a_document_that_no_run_showed(
    replica, role, groups, knows_id, has_details, has_text
):
    """This is the table in docs/access.md."""
    await replica.ingest({"secret": SECRET})
    stream = (await replica.GetCorpus(corpus="firm")).corpus.resource_name
    caller = await replica.user("ada", role, groups=groups)
    answers = await asyncio.gather(
        caller.ListDocuments(corpus="firm"),
        caller.GetDocument(corpus="firm", document_id="secret"),
        caller.ListVersions(corpus="firm", document_id="secret"),
        caller.ListStream(stream=stream),
        return_exceptions=True,
    )
    learnt = " ".join(str(each) for each in answers if not isinstance(each, errors.LeafscarError))
    assert ("secret" in learnt, "Gannet" in learnt, "Petrel" in learnt) == (knows_id, has_details, has_text)
    assert ("Fulmar" in learnt, "withheld" in learnt) == (has_details, knows_id and not has_details)


async def test_an_old_version_s_details_need_its_own_readers_too(replica):
    await replica.ingest({"secret": SECRET})
    await replica.ingest({"secret": {"text": "Announced.", "title": "The merger"}}, allow_public=True)
    versions = (
        await (await replica.user("aud", "audit")).ListVersions(corpus="firm", document_id="secret")
    ).versions
    assert [(each.title, each.withheld) for each in versions] == [("", True), ("The merger", False)]


@pytest.mark.parametrize("change", ["revoked", "erased"])
async def test_an_export_ends_when_its_reader_loses_the_role_or_the_text_is_erased(
    replica, monkeypatch, change
):
    run = await replica.search("quetzal")
    auditor, export, slow = await replica.user("aud", "audit"), Prover.export, asyncio.Event()

    async def slowly(*arguments, **how):  # As when the reader's window is full.
        async for piece in export(*arguments, **how):
            yield piece
            await slow.wait()

    monkeypatch.setattr("leafscar.audit.export.PIECE_BYTES", 100)
    monkeypatch.setattr(Prover, "export", slowly)
    stream = auditor.stream("ExportRun", run=run.name)
    assert b"leafscarBundle" in (await anext(stream)).data
    if change == "revoked":
        await replica.RevokeRole(corpus="firm", grant={"principal": "key:aud", "role": "ROLE_AUDIT"})
    else:
        await replica.EraseDocument(**ERASE)
    slow.set()
    with pytest.raises(errors.PermissionDenied if change == "revoked" else errors.Erased):
        await anext(stream)


async def test_tokens_with_many_groups_are_all_served_and_groups_left_out_are_an_error(site):
    with Issuer() as issuer:
        async with site.serve(oidc_issuer=issuer.url, oidc_audience=issuer.audience) as replica:
            for count in (150, 199, 1000):
                caller = replica.with_token(issuer.token("ada", [f"{n:036}" for n in range(count)]))
                assert {len((await caller.WhoAmI()).groups) for _ in range(20)} == {count}
            for overage in ({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}):
                with pytest.raises(errors.Unauthenticated, match="left the caller's groups out"):
                    await replica.with_token(issuer.token("ada", None, **overage)).WhoAmI()
