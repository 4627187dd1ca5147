"""Verification that runs by itself, over a period, and in several processes."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from leafscar import errors
from leafscar.audit.verification import verifier
from leafscar.ledger import scan
from tests.servers.processes import fetch, free_port
from tests.services.audit.test_tampering import EDIT, OTHER_ATTACKS, RUN_ATTACKS, SCRIPT
from tests.support.cli import leafscar
from tests.support.site import FIRM, eventually

QUICK = {"verify_seconds": 0.2, "verify_old_per_second": 50, "verify_whole_hours": 0}


def change_query(site, run, old="vessel", new="canteen"):
    site.tamper(
        f"UPDATE contents SET body = {EDIT.format('body', old, new)} WHERE (stream, seq) = (%s, 1)", run
    )


def passes(site):
    found = site.sql("SELECT record FROM events WHERE stream = 'verifications' ORDER BY seq")
    return [json.loads(record)["ledgerVerified"] for (record,) in found]


def gauge(address, name):
    lines = fetch(f"http://{address}/metrics").splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(f"leafscar_{name}")), None)


async def test_an_old_event_is_edited_and_the_alert_fires_with_no_one_asking(site):
    metrics = f"127.0.0.1:{free_port()}"
    async with site.serve(**QUICK) as first, site.serve(**QUICK, metrics_listen=metrics) as second:
        await first.ingest(FIRM)
        await first.ingest(FIRM, corpus="other")
        run, *_ = [(await second.search(corpus=name)).name for name in ("firm", "other", "other")]
        await first.ProveConsistency()
        [(size,)] = site.sql("SELECT count(*) FROM log")
        await eventually(lambda: any(int(each.get("checkedTo", 0)) >= size for each in passes(site)))
        await eventually(lambda: gauge(metrics, "verification_passes"))
        assert gauge(metrics, "verification_failed") == 0
        assert site.sql(
            """SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
               WHERE datname = current_database()
               AND objid::bigint = hashtextextended('background verification', 0) & 4294967295"""
        ) == [(1,)]

        change_query(site, run)
        await eventually(lambda: gauge(metrics, "verification_failed") == 1)
        change_query(site, run, "canteen", "vessel")
        so_far = len(passes(site))
        await eventually(lambda: len(passes(site)) > so_far + 2)
        [check] = [check for check in (await first.GetHealth()).checks if not check.ok]
        assert (check.name, f"{run} seq 1" in check.detail) == ("verification", True)

        assert await second.problems() == []
        await eventually(lambda: gauge(metrics, "verification_failed") == 0)


async def test_another_replica_takes_over_and_the_whole_verification_checks_the_tables(site):
    async with site.serve(**QUICK) as first:
        await first.ingest(FIRM)
        await eventually(lambda: passes(site))
        second = site.serve(**QUICK | {"verify_whole_hours": 0.0001})
        replica = await second.__aenter__()
    try:
        site.tamper(OTHER_ATTACKS["grant a role"][0])
        await eventually(lambda: passes(site)[-1].get("failedSeq"))
        assert "`grants`" in (await replica.GetLastVerification()).event.ledger_verified.content.problem
        await replica.Rebuild()
        await eventually(lambda: not passes(site)[-1].get("failedSeq"))
    finally:
        await second.__aexit__(None, None, None)


async def test_a_period_has_its_own_events_checked_and_no_others(site, replica, long_ago):
    with long_ago():
        old = (await replica.search()).name
    await replica.ProveConsistency()
    site.tamper("DELETE FROM contents WHERE (stream, seq) = (%s, 1)", old)
    yesterday = datetime.now(UTC) - timedelta(days=1)
    *found, last = await replica.VerifyLedger(until=yesterday)
    assert ([each.problem.stream for each in found], last.summary.ok) == ([old], False)
    tomorrow = await leafscar(
        replica, "audit", "verify", "--since", f"{yesterday + timedelta(days=2):%Y-%m-%d}"
    )
    assert "That period verifies: 0 events" in tomorrow.out
    with pytest.raises(errors.InvalidArgument, match="later than"):
        await replica.VerifyLedger(since=datetime.now(UTC), until=yesterday)


@pytest.mark.parametrize("attack", ["edit a record", "delete the last event", "edit a passage"])
async def test_a_period_finds_what_the_whole_does(site, attack):
    async with site.serve(script=SCRIPT) as replica:
        await replica.ingest(FIRM)
        since = datetime.now(UTC)
        run = (await replica.search(policy="script")).name
        summary = (await replica.VerifyLedger(since=since))[-1].summary
        assert (summary.ok, summary.passages, summary.prompts) == (True, 0, 3)
        statement, seq, cause = RUN_ATTACKS[attack]
        site.tamper(statement.replace("{run}", run))
        problems = [each.problem for each in await replica.VerifyLedger(since=since)]
        assert any((p.stream, p.seq) == (run, seq) and cause in p.message for p in problems)


async def test_a_period_is_held_to_the_checkpoint_that_follows_it(site):
    async with site.serve(checkpoint_seconds=600) as replica:
        await replica.ingest(FIRM)
        until = datetime.now(UTC)
        await replica.search()
        assert (await replica.VerifyLedger(until=until))[-1].summary.ok
        site.tamper("UPDATE log SET hash = sha256(hash) WHERE position = 1")
        assert any("rewritten" in each.problem.message for each in await replica.VerifyLedger(until=until))


async def test_small_batches_in_other_processes_find_the_same(site, monkeypatch):
    async with site.serve(script=SCRIPT, verify_processes=2) as replica:
        await replica.ingest(FIRM)
        await replica.ingest(FIRM, corpus="other")
        runs = [
            (await replica.acting_for("ada").search(policy=each)).name for each in ("script", "single-pass")
        ]
        await replica.search(rollouts=2, policy="builtin")
        await replica.acting_for("ada").RecordAnswer(run=runs[0], text="So.")
        await replica.search(corpus="other")
        await replica.EraseDocument(corpus="other", document_id="parking", reason="Asked.")
        site.keys.rotate()
        alone = (await replica.VerifyLedger())[-1].summary

        monkeypatch.setattr(scan, "BATCH", 3)
        monkeypatch.setattr(verifier, "_WORTH_A_PROCESS", 1)
        *progress, last = await replica.VerifyLedger(with_progress=True)
        assert (
            last.summary.ok
            and progress[0].progress.done < progress[-1].progress.done == progress[0].progress.total
        )
        for name in ("passages", "prompts", "answers", "erased_events"):
            assert getattr(last.summary, name) == getattr(alone, name) > 0
        assert last.summary.events == alone.events + 2  # The first's record, and the second's request.

        [(corpus,)] = site.sql("SELECT id FROM corpora WHERE name = 'other'")
        site.tamper("DELETE FROM events WHERE stream = %s AND seq BETWEEN 3 AND 5", corpus)
        change_query(site, runs[1])
        found = {(problem.stream, problem.seq, problem.message) for problem in await replica.problems()}
        assert (corpus, 3, "the event is missing") in found
        assert any(stream == runs[1] and "commitment" in message for stream, _, message in found)
