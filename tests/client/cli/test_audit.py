"""The commands of auditors, reviewers and admins."""

import asyncio

import pytest

from tests.services.audit.test_audit import SCRIPT
from tests.support.cli import leafscar
from tests.support.site import FIRM


@pytest.fixture
async def replica(site):
    async with site.serve(script=SCRIPT) as replica:
        await replica.ingest(FIRM)
        yield replica


@pytest.fixture
async def run(replica):
    return (await replica.search(policy="script")).name


async def test_questions_about_a_run_and_a_document(replica, run):
    fork = (await replica.ForkRun(run=run, restore=["4_0"]))[-1].run.name
    questions = [
        ("events", run, "--json"),
        ("context", run, "--turn", 2, "--json"),
        ("exposure", "firm", "cap", "--json"),
        ("diff", fork, "--json"),
        ("runs", "firm", "--state", "completed", "--since", "2020-01-01"),
        ("chunk", run, "4_0"),
        ("versions", "firm", "cap"),
        ("events", "access"),
        ("events", "verifications"),
    ]
    events, context, exposure, diff, runs, chunk, versions, *_ = await asyncio.gather(
        *(leafscar(replica, "audit", *question) for question in questions)
    )
    assert events.lines[0]["runStarted"]["content"]["query"] == "vessel lease"
    assert events.lines[3]["toolCallStarted"]["callId"] == f"{run.removeprefix('runs/')}-1-0"
    assert [context.lines[0]["promptTokenIds"]] == SCRIPT.prompts[run, 2]
    assert [line["run"] for line in exposure.lines] == [run, fork]
    assert [(line["change"], line["documentId"]) for line in diff.lines] == [
        ("added", "cap"),
        ("moved", "fleet"),
    ]
    assert run in runs.out
    assert "The cap looks beside the point." in chunk.out
    assert "current" in versions.out


async def test_verify_fails_and_names_stream_and_seq(site, replica, run):
    assert "The ledger verifies" in (await leafscar(replica, "audit", "verify")).out
    site.tamper("UPDATE events SET record = record || ' ' WHERE (stream, seq) = (%s, 4)", run)
    assert f"{run} seq 4" in (await leafscar(replica, "audit", "verify", status=1)).err


async def test_a_bundle_is_checked_with_no_service(site, replica, run, tmp_path):
    bundle, key = tmp_path / "bundle", site.keys.verifier_keys[0]
    await leafscar(replica, "audit", "export", run, "--everything-read", "-o", bundle)
    whole, offline = bundle.read_bytes(), {"LEAFSCAR_HOME": tmp_path / "no-stack"}
    assert "4 replayed prompts" in (await leafscar(None, "verify", bundle, "--key", key, **offline)).out
    for damaged, cause in [
        (whole.replace(b"12 million", b"99 million"), "passage 4_0"),
        (b"\n".join(line for line in whole.splitlines() if b"runCompleted" not in line), "incomplete"),
        (b"\x89PNG", "not an evidence bundle"),
    ]:
        bundle.write_bytes(damaged)
        assert cause in (await leafscar(None, "verify", bundle, "--key", key, status=1, **offline)).err


async def test_erase_previews_asks_and_respects_a_hold(site, replica, run):
    erase = ("erase", "firm", "chair", "--reason", "Asked.")
    assert "1 run, but not the queries" in (await leafscar(replica, *erase, "--preview")).out
    assert "1 run, queries included" in (await leafscar(replica, *erase, "--preview", "--whole-runs")).out
    assert run in (await leafscar(replica, *erase, typed="n\n", status=1)).err
    [hold] = (
        await leafscar(replica, "hold", "place", "firm", "--run", run, "--reason", "Order.", "--json")
    ).lines
    assert hold["holdId"] in (await leafscar(replica, *erase, "--yes", status=1)).err
    assert site.sql("SELECT count(*) FROM erasures") == [(0,)]
    await leafscar(replica, "hold", "release", "firm", hold["holdId"], "--reason", "Settled.")
    assert "Erased 1 version" in (await leafscar(replica, *erase, typed="y\n")).out
    assert "[erased]" in (await leafscar(replica, "audit", "timeline", run)).out
    for options in ((), ("--yes",), ("--preview",)):
        assert (await leafscar(replica, *erase, *options, typed="y\n")).err.count("erased before") == 1


async def test_review_walks_a_sample_and_reports_accuracy_with_its_interval(replica, run):
    done = await leafscar(replica, "review", "firm", typed="what?\nnot sure\nn\nyes\n")
    assert "The staff canteen" in done.err
    assert "Prune accuracy 50.0% (95% interval 9.5% to 90.5%), from 2 sampled prunes." in done.out


async def test_control_characters_in_a_passage_cannot_drive_the_terminal(replica):
    hostile = "Lease \x1b]0;owned\x07 \x1b[2J \x9b31m \r\u202e [bold]"
    await replica.ingest({hostile: {"title": hostile, "text": hostile}})
    run = (await replica.search(hostile)).name
    commands = [
        ("context", run),
        ("timeline", run),
        ("chunk", run, "7_0"),
        ("runs",),
        ("versions", "firm", hostile),
    ]
    for done in await asyncio.gather(*(leafscar(replica, "audit", *command) for command in commands)):
        assert "owned" in done.out
        assert not set(done.out + done.err) & set("\x1b\x07\x9b\r\u202e")
