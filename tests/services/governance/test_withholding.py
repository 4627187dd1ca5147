"""Nobody is given text that they may not read, by any role or RPC, and access ends when it is taken away."""

import asyncio
import io
import json
from zipfile import ZipFile

import pytest

from leafscar import errors
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.record.bundle import verify_bundle
from leafscar.record.package import verify_package
from leafscar.v1 import common_pb2 as common
from tests.rules.reads import marks_in, marks_of
from tests.support.cli import leafscar
from tests.support.completions import answer, calls, grep, prune
from tests.support.site import FIRM, Pause, Script, documents_of
from tests.support.web import HTTP, browsing

SECRET, OPEN, BEFORE, AFTER, TOLD = (f"mark{n}x" for n in range(5))
WALLED = {
    "walled": {"text": f"Merger {SECRET}", "title": SECRET, "metadata": {"of": SECRET}, "readers": ["deal"]},
    "open": f"Merger rules {OPEN}",
    "aside": "Merger aside mark9x",
}
QUOTING = Script(
    calls(grep("Merger"), thought=BEFORE),
    calls(prune("3_0"), thought=f"{AFTER} {SECRET}"),
    answer("1_0", "2_0", thought=SECRET),
)


@pytest.fixture
async def walled(site):
    """A replica, and an answered run that read a restricted document."""
    async with site.serve(script=QUOTING, **HTTP) as replica:
        await replica.ingest(WALLED)
        insider = await replica.user("insider", "search", groups=["deal"])
        run = (await insider.search("Who merges?", policy="script", labels={"matter": "A"})).name
        await insider.RecordAnswer(
            run=run, text=f"{TOLD} {SECRET}", citations=[{"chunk_id": "1_0", "quote": f"Merger {SECRET}"}]
        )
        yield replica, run


async def all_that_is_given(auditor, run):
    asked = [
        auditor.DescribeRun(run=run),
        auditor.ListEvents(run=run),
        auditor.ListStream(stream=run),
        auditor.ListStream(stream=run.replace("runs/", "answers/")),
        *(auditor.GetContext(run=run, turn=turn) for turn in (1, 2, 3)),
        *(auditor.TraceChunk(run=run, chunk_id=chunk) for chunk in ("1_0", "2_0", "3_0")),
        auditor.SamplePrunes(corpus="firm"),
    ]
    return marks_of(*await asyncio.gather(*asked)) | marks_in(b"".join(await auditor.bundle(run)).decode())


async def test_an_auditor_outside_a_wall_gets_the_shape_and_the_proof_but_not_the_text(site, walled):
    replica, run = walled
    auditor = await replica.user("auditor", "audit", "review", corpus="*")
    assert await all_that_is_given(auditor, run) == {OPEN, BEFORE, "mark9x"}

    described = (await auditor.DescribeRun(run=run)).run
    assert (described.query, described.withheld, described.erased) == ("Who merges?", True, False)
    assert [(r.document_id, r.withheld, r.erased) for r in described.results] == [
        ("walled", True, False),
        ("open", False, False),
    ]
    assert [(each.withheld, each.citations[0].verdict) for each in described.answers] == [
        (True, common.VERDICT_QUOTE_FOUND)
    ]
    first, last = [await auditor.GetContext(run=run, turn=turn) for turn in (1, 3)]
    assert first == await replica.GetContext(run=run, turn=1)
    assert last.withheld and "[withheld]" in last.prompt_text and "[erased]" not in last.prompt_text

    verified = verify_bundle(await auditor.bundle(run), site.keys.verifier_keys)
    assert (verified.withheld_passages, verified.prompts, verified.incomplete) == (1, 1, [])
    assert verified.history[-1].run_completed.results[0].chunk.document_id == "walled"


@pytest.mark.parametrize(
    ("roles", "groups"), [(["audit", "review"], ["deal"]), (["oversight", "review"], [])]
)
async def test_a_reader_and_an_overseer_get_it_all(walled, roles, groups):
    replica, run = walled
    reader = await replica.user("reader", *roles, groups=groups, corpus="*")
    assert await all_that_is_given(reader, run) == {SECRET, OPEN, BEFORE, AFTER, TOLD, "mark9x"}
    assert (await reader.GetDocument(corpus="firm", document_id="walled")).chunks


async def test_the_command_line_and_the_console_say_what_is_withheld(site, walled, tmp_path):
    replica, run = walled
    auditor, file = await replica.user("auditor", "audit"), tmp_path / "run.jsonl"
    for command in (("context", run), ("chunk", run, "1_0"), ("events", run), ("timeline", run)):
        done = await leafscar(auditor, "audit", *command)
        assert "withheld" in done.out and SECRET not in done.out + done.err
    await leafscar(auditor, "audit", "export", run, "--everything-read", "-o", file)
    verified = await leafscar(None, "verify", file, "--key", site.keys.verifier_keys[0])
    assert "withheld: 1." in verified.out and SECRET not in file.read_text()
    async with browsing(auditor) as reader:
        for path in (f"/{run}", f"/{run}/turns/3"):
            page = await reader.get(path)
            assert "withheld" in page.text and "erased" not in page.text and SECRET not in page.text


async def test_nobody_but_the_service_can_withhold(site, walled):
    replica, run = walled
    header, *lines = await (await replica.user("auditor", "audit")).bundle(run)
    fewer = [line for line in lines if json.loads(line).get("chunk") != "2_0"]
    with pytest.raises(errors.LedgerBroken, match="no erasure accounts"):
        verify_bundle([header, *fewer], site.keys.verifier_keys)
    forged = json.loads(header)
    forged["withheld"] = forged["withheld"].replace('"1_0"', '"2_0": "", "1_0"')
    with pytest.raises(errors.LeafscarError, match="not the one that was signed"):
        verify_bundle([json.dumps(forged).encode(), *fewer], site.keys.verifier_keys)
    del forged["withheld"]
    with pytest.raises(errors.LeafscarError, match="only its package"):
        verify_bundle([json.dumps(forged).encode(), *fewer], site.keys.verifier_keys)


async def test_the_words_that_a_reader_asked_about_are_withheld_too(walled):
    replica, run = walled
    insider = await replica.user("counsel", "audit", groups=["deal"])
    await insider.ExplainMissing(run=run, document_id="walled", text=SECRET)
    stream, auditor = (await insider.WhoAmI()).actor, await replica.user("auditor", "audit", corpus="*")
    assert [marks_of(await each.ListStream(stream=stream)) for each in (auditor, replica)] == [
        set(),
        {SECRET},
    ]


async def test_a_failure_that_may_quote_the_prompt_is_withheld_from_the_list(site):
    def refuse(run):
        raise errors.FailedPrecondition(f"Refused: {run.live[0].passage.text}")

    async with site.serve(script=Script(calls(grep(SECRET)), refuse)) as replica:
        await replica.ingest(WALLED)
        with pytest.raises(errors.RunFailed):
            await (await replica.user("insider", "search", groups=["deal"])).search(policy="script")
        auditor = await replica.user("auditor", "audit")
        assert [marks_of(await each.ListRuns(corpus="firm")) for each in (auditor, replica)] == [
            set(),
            {SECRET},
        ]


async def test_an_export_holds_only_what_was_returned_unless_it_is_asked_for_more(site, walled, tmp_path):
    replica, run = walled

    async def exported(*options):
        await leafscar(replica, "audit", "export", "--label", "matter=A", *options, "-o", tmp_path / "a.zip")
        data = io.BytesIO((tmp_path / "a.zip").read_bytes())
        assert verify_package(data, site.keys.verifier_keys).summary.ok
        with ZipFile(data) as package:
            return marks_in(*(package.read(name).decode() for name in package.namelist()))

    assert await exported() == await exported("--only-returned") == {SECRET, OPEN, TOLD}
    assert await exported("--everything-read") == {SECRET, OPEN, TOLD, BEFORE, AFTER, "mark9x"}
    bundle = await replica.bundle(run, everything_read=False)
    assert verify_bundle(bundle, site.keys.verifier_keys).answers_checked == 1
    assert marks_in(text := b"".join(bundle).decode()) == {SECRET, OPEN, TOLD} and "aside" not in text


async def test_a_deleted_document_needs_the_audit_role(replica):
    then = (await replica.search()).create_time
    await replica.DeleteDocuments(corpus="firm", document_ids=["cap"])
    await replica.ingest({"cap": "Another document, under the same id.", "fleet": "No vessels are left."})
    searcher, auditor = (
        await replica.user("searcher", "search"),
        await replica.user("auditor", "search", "audit"),
    )
    without, whole = [await each.search("vessel lease cap", as_of=then) for each in (searcher, auditor)]
    assert (set(documents_of(without)), without.deleted_left_out) == (FIRM.keys() - {"cap"}, 1)
    assert (set(documents_of(whole)), whole.deleted_left_out) == (set(FIRM), 0)
    assert "deleted" in (await auditor.ExplainMissing(run=without.name, document_id="cap")).explanation
    opened = (await searcher.OpenRun(corpus="firm", query="cap", as_of=then)).run.name
    for tool, arguments in (("grep_corpus", {"pattern": "TL-204"}), ("read_document", {"doc_id": "4"})):
        assert "TL-204" not in (await searcher.tool(tool, opened, **arguments)).text
    with pytest.raises(errors.NotFound):
        await searcher.GetDocument(corpus="firm", document_id="cap", version=4)
    assert (await auditor.GetDocument(corpus="firm", document_id="cap", version=4)).chunks
    told = await leafscar(searcher, "search", "firm", "cap", "--as-of", then.ToJsonString())
    assert "Left out: 1 document" in told.out


async def test_a_delegate_vouches_for_no_group_unless_it_is_given_some(replica):
    app, grant = await replica.user("app", "search"), ("access", "grant", "firm", "key:app", "delegate")
    assert "for no group" in (await leafscar(replica, *grant)).out
    assert (await app.acting_for("ines").search()).results
    with pytest.raises(errors.PermissionDenied, match="may not vouch"):
        await app.acting_for("ines", "board").search()
    await leafscar(replica, *grant, "--any-group")
    assert (await app.acting_for("ines", "board").search()).results
    assert "delegate for any group" in (await leafscar(replica, "access", "list", "firm")).out


async def test_a_new_key_of_an_old_name_has_neither_its_roles_nor_its_runs(replica):
    old = await replica.user("portal", "search", "audit")
    run = await old.search(request_id="first")
    successor = await replica.user("portal")
    await replica.RevokeApiKey(id=old.token.split("_")[1])
    assert (
        await successor.GetRun(run=run.name)
    ).run.results  # It was made beside the old one, as in a rotation.
    await replica.RevokeApiKey(id=successor.token.split("_")[1])
    assert (await replica.ListGrants(corpus="firm")).grants == []

    with pytest.raises(errors.PermissionDenied):
        await (await replica.user("portal")).search()
    new = await replica.user("portal", "search")
    with pytest.raises(errors.NotFound):
        await new.GetRun(run=run.name)
    assert (again := await new.search(request_id="first")).name != run.name
    assert [each.name for each in (await replica.ListRuns(caller="key:portal")).runs] == [
        again.name,
        run.name,
    ]
    assert await replica.problems() == []


async def test_a_key_stops_working_after_its_days(site, replica):
    made = await replica.CreateApiKey(name="brief", days=2)
    [key] = (await replica.ListApiKeys()).api_keys
    assert round((key.expire_time.seconds - key.create_time.seconds) / 3600) == 48
    assert (await replica.with_token(made.token).WhoAmI()).principal == "key:brief"
    site.sql("UPDATE api_keys SET expires = expires - interval '2 days'")
    with pytest.raises(errors.Unauthenticated, match="expired"):
        await replica.with_token(made.token).WhoAmI()


async def test_a_watch_ends_with_its_key_whatever_gives_the_role(site):
    pause = Pause(answer("4_0"))
    async with site.serve(script=Script(calls(grep("TL-204")), pause)) as replica:
        await replica.ingest(FIRM)
        await replica.GrantRole(corpus="firm", grant={"principal": "group:staff", "role": "ROLE_SEARCH"})
        watcher = await replica.user("watcher", groups=["staff"])
        searching = asyncio.create_task(watcher.search(policy="script"))
        await anext(watch := watcher.stream("WatchRun", run=await pause.run()))
        await replica.RevokeApiKey(id=watcher.token.split("_")[1])
        pause.release.set()
        with pytest.raises(errors.PermissionDenied, match="revoked"):
            async for update in watch:
                assert not update.event.HasField("run_completed")
        with pytest.raises(errors.PermissionDenied, match="revoked"):
            await searching


@pytest.mark.parametrize("lost", ["key", "oversight"])
async def test_an_export_ends_with_its_key_or_with_a_role_that_it_read_by(replica, monkeypatch, lost):
    await replica.search()
    await replica.GrantRole(corpus="firm", grant={"principal": "group:staff", "role": "ROLE_AUDIT"})
    auditor, sign = (
        await replica.user("auditor", "oversight", groups=["staff"]),
        replica.service.parts[Checkpointer].checkpoint,
    )

    async def revoke_meanwhile():
        monkeypatch.undo()
        if lost == "key":
            await replica.RevokeApiKey(id=auditor.token.split("_")[1])
        else:
            await replica.RevokeRole(
                corpus="firm", grant={"principal": "key:auditor", "role": "ROLE_OVERSIGHT"}
            )
        return await sign()

    monkeypatch.setattr(replica.service.parts[Checkpointer], "checkpoint", revoke_meanwhile)
    with pytest.raises(errors.PermissionDenied):
        await anext(auditor.stream("ExportPackage", corpus="firm"))
