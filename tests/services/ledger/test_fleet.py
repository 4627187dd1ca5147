"""Replicas whose keys, releases or clocks differ serve side by side, with no false alarm and no reordering."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest

from leafscar import errors
from leafscar.ledger import Author, Ledger, Sealer, releases, sealer
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.ledger.postgres import Database
from leafscar.record import protojson
from leafscar.record.bundle import verify_bundle
from leafscar.search.runs.workers import Workers
from leafscar.v1 import common_pb2 as common
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import GrantChanged
from tests.services.governance.test_erasure import ERASE, PHRASE, places_holding
from tests.support.site import FIRM, documents_of, eventually

DISORDER = """SELECT a.stream, a.seq FROM log a JOIN log b ON (b.stream, b.seq) = (a.stream, a.seq + 1)
              WHERE a.position > b.position"""


def grant(name):
    return {"corpus": "firm", "grant": {"principal": f"key:{name}", "role": "ROLE_SEARCH"}}


def rotate(site, *replicas):
    """With no delay, and these replicas have seen it."""
    site.keys.rotate()
    for replica in replicas:
        replica.service.parts[Ledger].keys.refresh()


@pytest.fixture
def own_copy(site, tmp_path):
    """A key file that a rotation does not reach by itself."""
    return shutil.copy(site.key_file, tmp_path / "copy.json")


@asynccontextmanager
async def bare_ledger(site):
    """The ledger, with no replica that would seal it."""
    database = Database(site.url, 2)
    await database.open()
    try:
        yield Ledger(database, site.keys)
    finally:
        await database.close()


async def seal_a_revocation_before_its_grant(site):
    async with bare_ledger(site) as ledger:
        events = []
        for granted in (True, False):
            fact = GrantChanged(corpus="*", principal_key="callers/x", role="ROLE_ADMIN", granted=granted)
            fact.content.principal = "key:x"
            events.append(await ledger.append("access", Author(), Event(grant_changed=fact)))
        for event in reversed(events):
            [(outbox_id,)] = site.sql("SELECT id FROM outbox WHERE (stream, seq) = ('access', %s)", event.seq)
            async with ledger.database.transaction() as connection:
                await sealer._seal(connection, {outbox_id: event})


@pytest.mark.parametrize("shared", [True, False], ids=["one key file", "a file each"])
async def test_a_rotation_with_no_delay_brings_no_revoked_grant_back(site, own_copy, shared):
    async with site.serve() as new, site.serve(key_file=site.key_file if shared else own_copy) as old:
        await new.ingest(FIRM)
        rotate(site, new)
        for n in range(30):
            await new.GrantRole(**grant(n))
            await old.RevokeRole(**grant(n))
            await old.service.parts[Sealer].seal()
        await new.Rebuild()
        assert (await new.ListGrants(corpus="firm")).grants == []
        assert await new.warnings() == []
        assert site.sql(DISORDER) == []
        assert not old.service.parts[Checkpointer].halted


async def test_a_replica_that_lacks_a_key_says_not_yet_until_it_comes(site, own_copy):
    async with site.serve() as new, site.serve(key_file=own_copy, checkpoint_seconds=0.1) as old:
        await new.ingest(FIRM)
        rotate(site, new)
        run = await new.search()
        await new.ProveConsistency()
        with pytest.raises(errors.Unavailable, match="newest key file"):
            await old.GetRun(run=run.name)
        assert (await old.search()).results
        assert all(check.ok for check in (await old.GetHealth()).checks)
        verifying = asyncio.create_task(old.warnings())
        await asyncio.sleep(0.5)
        shutil.copy(site.key_file, own_copy)
        assert (await old.GetRun(run=run.name)).run == run
        assert await verifying == []


async def test_a_run_under_a_key_that_has_not_come_is_listed_as_the_tables_know_it(site, own_copy):
    async with site.serve() as new, site.serve(key_file=own_copy) as old:
        await new.ingest(FIRM)
        rotate(site, new)
        await new.search()
        [whole], [known] = (await new.ListRuns()).runs, (await old.ListRuns()).runs
        assert "newest key file" in known.failure_message
        whole.query, whole.failure_message = "", known.failure_message
        for only_in_events in ("indexed", "release"):
            whole.ClearField(only_in_events)
        assert known == whole


async def test_a_key_that_never_comes_is_tampering(site, own_copy):
    async with site.serve() as new, site.serve(key_file=own_copy, key_grace_seconds=0.5) as old:
        await new.ingest(FIRM)
        rotate(site, new)
        run = await new.search()
        assert any("names key 2" in problem.message for problem in await old.problems())
        with pytest.raises((errors.LedgerBroken, errors.FailedPrecondition), match=r"key"):
            await old.GetRun(run=run.name)


@pytest.mark.parametrize("key_id", [0, 7])
async def test_a_changed_key_number_is_tampering_at_once(site, replica, key_id):
    run = await replica.search()
    site.tamper("UPDATE events SET key_id = %s WHERE (stream, seq) = (%s, 3)", key_id, run.name)
    with pytest.raises(errors.LedgerBroken, match="seq 3"):
        await replica.GetRun(run=run.name)


@pytest.mark.parametrize("shared", [True, False], ids=["one key file", "a file each"])
async def test_an_erasure_reaches_a_run_that_was_shown_the_document_under_a_new_key(site, own_copy, shared):
    async with site.serve() as new, site.serve(key_file=site.key_file if shared else own_copy) as old:
        await new.ingest(FIRM)
        run = (await new.OpenRun(corpus="firm", query="q")).run.name
        rotate(site, new)
        await new.tool("grep_corpus", run, pattern=PHRASE)
        try:
            await old.EraseDocument(**ERASE, request_id="r")
        except errors.Unavailable:  # It may have met a checkpoint that it cannot read yet.
            shutil.copy(site.key_file, own_copy)
        assert (await old.EraseDocument(**ERASE, request_id="r")).erasure.runs == [run]
        with pytest.raises(errors.RunFailed):
            await new.tool("grep_corpus", run, pattern=PHRASE)
        assert places_holding(site) == set()


async def test_no_erasure_goes_ahead_past_an_event_that_nobody_can_read_yet(site, own_copy, monkeypatch):
    monkeypatch.setattr(sealer, "_PATIENCE_SECONDS", 0.2)
    async with site.serve(key_file=own_copy) as old:
        await old.ingest(FIRM)
        await old.ingest(FIRM, corpus="other")
        run = (await old.OpenRun(corpus="firm", query="q")).run.name
        site.keys.rotate()
        async with bare_ledger(site) as ledger:
            await ledger.append(run, Author(), Event(run_resumed={}))
        for attempt in (old.EraseDocument(**ERASE), old.ListExposures(corpus="firm", document_id="chair")):
            with pytest.raises(errors.Unavailable, match="newest key file"):
                await attempt
        assert site.sql("SELECT id FROM erasures") == []
        assert [listed.state for listed in (await old.ListRuns()).runs] == [common.RUN_STATE_RUNNING]
        assert (await old.EraseDocument(**ERASE | {"corpus": "other"})).erasure.versions == 1
        shutil.copy(site.key_file, own_copy)
        assert (await old.EraseDocument(**ERASE)).erasure.versions == 1


async def test_replicas_a_release_apart_both_go_on_serving(site):
    async with site.serve() as older, site.serve_odd("--newer") as newer:
        await older.ingest(FIRM)
        runs = await asyncio.gather(*(replica.search() for replica in (older, newer) * 10))
        assert all(run.results for run in runs)
        with pytest.raises(errors.Unavailable, match="newer release"):
            await older.GetRun(run=runs[1].name)
        listed = (await older.ListRuns()).runs
        assert [run.state for run in listed] == [common.RUN_STATE_COMPLETED] * 20

        # The rollouts wait in the queue, and the older replica leaves them there.
        assert (await newer.search(rollouts=4)).results
        assert (await older.EraseDocument(**ERASE)).erasure.run_count == 25
        with pytest.raises(errors.Unavailable, match="newer release"):
            await older.Rebuild()
        [unchecked] = await older.warnings()
        assert "newer release" in unchecked.message
        await newer.Rebuild()
        assert await newer.warnings() == []
        assert site.sql(DISORDER) == []
        assert all(check.ok for check in (await older.GetHealth()).checks)
        with pytest.raises(errors.Unavailable, match="newer release"):
            verify_bundle(await newer.bundle(runs[1].name), site.keys.verifier_keys)

        site.tamper("DELETE FROM events WHERE (stream, seq) = (%s, 2)", runs[1].name)
        assert (runs[1].name, 2) in {(problem.stream, problem.seq) for problem in await older.problems()}


async def test_a_run_that_finds_a_newer_passage_is_left_to_others_and_does_not_fail_as_broken(
    site, replica, monkeypatch, caplog
):
    dumps = protojson.dumps

    def newer_dumps(message):
        return dumps(message).replace(b"{", b'{"scanned":true,', isinstance(message, common.Passage))

    with monkeypatch.context() as patched:
        patched.setattr(protojson, "dumps", newer_dumps)
        with pytest.raises(errors.Unavailable, match=r"stored.*newer release"):
            await replica.ingest({"scan": "A dirigible."})
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    calling = asyncio.create_task(replica.tool("grep_corpus", run, pattern="dirigible"))
    await eventually(lambda: any("left a run to" in line and run in line for line in caplog.messages))
    await eventually(lambda: not replica.service.parts[Workers].busy)
    assert site.sql("SELECT state, token FROM runs JOIN leases ON run = name") == [("running", None)]
    calling.cancel()


async def test_only_the_newest_release_that_has_served_rebuilds_and_checks_the_tables(
    site, replica, monkeypatch
):
    with monkeypatch.context() as patched:
        patched.setattr(releases, "CODE_VERSION", "99.0.0")
        await releases.announce(replica.service.parts[Ledger])
    with pytest.raises(errors.Unavailable, match="newer release"):
        await replica.Rebuild()
    assert ["read tables" in warning.message for warning in await replica.warnings()] == [True]
    started = [event.release_started for event in (await replica.ListStream(stream="releases")).events]
    assert [release.code_version for release in started] == [releases.CODE_VERSION, "99.0.0"]


async def test_disorder_from_the_first_release_is_a_warning_and_rebuilds_to_the_right_state(site):
    await seal_a_revocation_before_its_grant(site)
    site.sql("INSERT INTO grants VALUES ('callers/x', '*', 5, 'key:x')")  # As its rebuild left it.
    async with site.serve() as replica:
        assert ["`grants`" in problem.message for problem in await replica.problems()] == [True]
        await replica.Rebuild()
        assert (await replica.ListGrants(corpus="*")).grants == []
        [warning] = await replica.warnings()
        assert (warning.stream, warning.seq, "ahead of seq 1" in warning.message) == ("access", 2, True)


async def test_disorder_after_the_upgrade_is_a_failure(site):
    async with site.serve():
        pass
    await seal_a_revocation_before_its_grant(site)
    async with site.serve() as replica:
        [problem] = await replica.problems()
        assert (problem.stream, problem.seq) == ("access", 2)


async def test_a_run_that_an_erasure_of_the_first_release_missed_is_named_with_the_remedy(site, replica):
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    await replica.tool("grep_corpus", run, pattern=PHRASE)
    await replica.ProveConsistency()
    site.tamper("DELETE FROM exposures")  # As if its events had been passed over.
    assert (await replica.EraseDocument(**ERASE)).erasure.runs == []
    await replica.Rebuild()
    [warning] = await replica.warnings()
    assert (warning.stream, "Erase that document again" in warning.message) == (run, True)
    await replica.EraseDocument(**ERASE)
    assert (await replica.warnings(), places_holding(site)) == ([], set())


async def test_a_clock_that_is_20_minutes_behind_neither_resumes_an_idle_run_nor_ends_it(site):
    async with site.serve() as right, site.serve_odd("--clock-offset", "-1200") as slow:
        await right.ingest(FIRM)
        runs = [(await each.OpenRun(corpus="firm", query="q")).run.name for each in (slow, right)]
        await asyncio.sleep(1.5)
        for run in runs:
            assert await right.events(run, "run_resumed") == []
            for replica in (right, slow):
                assert documents_of(await replica.tool("grep_corpus", run, pattern="canteen")) == ["canteen"]
        brief = (await slow.OpenRun(corpus="firm", query="q", budget={"max_seconds": 1})).run.name
        assert (await right.finished(brief)).cut_short == common.CUT_SHORT_TIME
        [clock] = [check for check in (await slow.Diagnose()).checks if check.name == "clock"]
        assert (clock.ok, "NTP" in clock.remedy) == (False, True)
