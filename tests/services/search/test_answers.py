"""The answer that a person read is on record, and each citation can be checked again."""

import asyncio
import json

import pytest

from leafscar import errors
from leafscar.record import feedback, figures, quotes
from leafscar.record.bundle import verify_bundle
from leafscar.v1 import common_pb2 as common
from leafscar.v1.audit_pb2 import StaleAnswer
from tests.support.completions import calls, search
from tests.support.site import FIRM, Pause, Script

CITED = [
    {"chunk_id": "4_0", "quote": "single  vessel\nlease at €12"},
    {"chunk_id": "4_0", "quote": "at €20 million"},
    {"chunk_id": "4_0"},
    {"chunk_id": "3_0", "quote": "The staff canteen"},
    {"chunk_id": "Zyxwvut"},
]
VERDICTS = [
    common.VERDICT_QUOTE_FOUND,
    common.VERDICT_QUOTE_NOT_FOUND,
    common.VERDICT_NO_QUOTE,
    *[common.VERDICT_NOT_RETURNED] * 2,
]


async def test_each_citation_gets_its_verdict_and_a_bundle_checks_it_again(site, replica):
    run = await replica.search(top_k=1)
    twins = await asyncio.gather(
        *(replica.RecordAnswer(run=run.name, text="€12m.", citations=CITED) for _ in range(3))
    )
    assert [[each.verdict for each in twin.answer.citations] for twin in twins] == [VERDICTS] * 3
    await replica.RecordAnswer(run=run.name, text="On second thoughts.", request_id="r")
    with pytest.raises(errors.IdReused):
        await replica.RecordAnswer(run=run.name, text="Another.", request_id="r")
    assert [answer.number for answer in (await replica.GetRun(run=run.name)).run.answers] == [1, 2]
    assert not any(b"Zyxwvut" in record for (record,) in site.sql("SELECT record FROM events"))

    bundle = await replica.bundle(run.name)
    verified = verify_bundle(bundle, site.keys.verifier_keys)
    assert (verified.answers_checked, feedback.answer_of(verified.answers[0])) == (2, twins[0].answer)
    with pytest.raises(errors.LedgerBroken, match="commitment"):
        verify_bundle(
            [line.replace(b"second thoughts", b"third thoughts") for line in bundle], site.keys.verifier_keys
        )
    assert (await replica.VerifyLedger())[-1].summary.answers == 2


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ((quotes, "_has_in_order", lambda *_: True), "verdict"),
        ((figures, "check", lambda *_: (1, [])), "figures"),
    ],
)
async def test_a_check_that_the_service_got_wrong_fails_verification(
    site, replica, monkeypatch, fault, problem
):
    run = await replica.search(top_k=1)
    with monkeypatch.context() as patched:
        patched.setattr(*fault)
        await replica.RecordAnswer(run=run.name, text="€20m.", citations=CITED[1:2])
    with pytest.raises(errors.LedgerBroken, match=problem):
        verify_bundle(await replica.bundle(run.name), site.keys.verifier_keys)
    assert [problem in each.message for each in await replica.problems()] == [True]


async def test_what_a_callers_own_agent_was_shown_counts_as_returned(replica):
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    await replica.tool("grep_corpus", run=run, pattern="canteen")
    recorded = await replica.RecordAnswer(run=run, text="At three.", citations=[CITED[3], CITED[0]])
    await replica.tool("grep_corpus", run=run, pattern="TL-204")
    assert [each.verdict for each in recorded.answer.citations] == [VERDICTS[0], VERDICTS[3]]
    assert await replica.problems() == []


async def test_an_answer_is_refused_where_it_could_not_be_true_or_would_undo_an_erasure(site):
    pause = Pause(calls(search("lease")))
    async with site.serve(script=Script(pause)) as replica:
        await replica.ingest(FIRM)
        done, searching = await replica.search(), asyncio.create_task(replica.search(policy="script"))
        with pytest.raises(errors.FailedPrecondition, match="not ended"):
            await replica.RecordAnswer(run=await pause.run(), text="Early.")
        searching.cancel()
        with pytest.raises(errors.InvalidArgument, match="empty"):
            await replica.RecordAnswer(run=done.name, text=" ")
        await replica.RecordAnswer(run=done.name, text="She kept Zyxwvut.", citations=[{"chunk_id": "6_0"}])
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
        with pytest.raises(errors.Erased):
            await replica.RecordAnswer(run=done.name, text="She kept Zyxwvut.")
        [answer] = (await replica.DescribeRun(run=done.name)).run.answers
        assert (answer.erased, answer.text, answer.citations[0].chunk_id) == (True, "", "6_0")
        assert verify_bundle(await replica.bundle(done.name), site.keys.verifier_keys).answers_checked == 0
        assert await replica.problems() == []


async def test_an_answer_that_is_taken_out_of_the_ledger_or_a_bundle_is_missed(site, replica):
    run = await replica.search()
    await replica.RecordAnswer(run=run.name, text="€12m.")
    lines = [json.loads(line) for line in await replica.bundle(run.name)]
    for line in lines:
        if "answerRecorded" in line.get("record", ""):
            del line["content"], line["salt"]
    with pytest.raises(errors.LedgerBroken, match="no erasure"):
        verify_bundle([json.dumps(line).encode() for line in lines], site.keys.verifier_keys)
    site.tamper("DELETE FROM contents WHERE starts_with(stream, 'answers/')")
    assert "no erasure accounts" in (await replica.problems())[0].message


async def test_an_answer_turns_stale_when_a_version_that_it_cites_ends(replica):
    await replica.ingest(FIRM, corpus="other")
    runs = {}
    for document, chunk in (("cap", "4_0"), ("fleet", "2_0"), ("chair", "6_0"), ("parking", "5_0")):
        ada = replica.acting_for("ada")
        runs[document] = (await ada.search(FIRM[document], top_k=1)).name
        for text in ("One.", "Two."):
            await ada.RecordAnswer(run=runs[document], text=text, citations=[{"chunk_id": chunk}] * 2)
    await replica.ReindexCorpus(corpus="firm", chunk_tokens=60)
    assert (await replica.ListStaleAnswers()).answers == []

    await replica.ingest({"cap": "The cap is €20 million."})
    await replica.DeleteDocuments(corpus="firm", document_ids=["fleet"])
    await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    await replica.Rebuild()
    listed, token = [], ""
    while token or not listed:
        page = await replica.ListStaleAnswers(corpus="firm", page_size=1, page_token=token)
        listed, token = [*listed, *page.answers], page.next_page_token
    assert [(a.run, a.document_id, a.change, a.current_version, a.user) for a in listed[::2]] == [
        (runs["fleet"], "fleet", StaleAnswer.CHANGE_DELETED, 0, "ada"),
        (runs["cap"], "cap", StaleAnswer.CHANGE_REPLACED, 13, "ada"),
        (runs["chair"], "", StaleAnswer.CHANGE_ERASED, 0, "ada"),
    ]
    assert [each.number for each in listed] == [1, 2] * 3
    assert (await replica.ListStaleAnswers(corpus="other")).answers == []

    later = (await replica.search("cap million", top_k=1)).name
    exposed = (await replica.ListExposures(corpus="firm", document_id="cap", version=13)).exposures
    assert [(each.run, list(each.versions), each.returned) for each in exposed] == [(later, [13], True)]


async def test_deleting_a_corpus_withdraws_all_that_its_answers_cite(replica):
    await replica.ingest(FIRM, corpus="other")
    for corpus in ("other", "firm"):
        run = await replica.search(corpus=corpus, top_k=1)
        await replica.RecordAnswer(
            run=run.name, text="€12m.", citations=[{"chunk_id": run.results[0].chunk_id}]
        )
    await replica.DeleteCorpus(corpus="firm")
    [stale] = (await replica.ListStaleAnswers()).answers
    assert (stale.run, stale.change, stale.current_version) == (run.name, StaleAnswer.CHANGE_DELETED, 0)
