"""Archived runs are read, erased and verified as any other. The rule model mixes moves with everything else."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import duckdb
import psycopg
import pytest

from leafscar import errors
from leafscar.audit.verification.pool import JobPool
from leafscar.audit.verification.verifier import Verifier
from leafscar.ledger.archive import files, moving
from leafscar.ledger.archive.reading import Segment
from leafscar.ledger.checkpoints import Checkpointer, Published
from leafscar.ledger.checkpoints.stores import Folder
from leafscar.ledger.postgres import Database
from leafscar.migrations import migrate
from leafscar.operations.purge import Purger
from leafscar.record.archive import verify_archive
from leafscar.record.bundle import verify_bundle
from leafscar.v1.audit_pb2 import Problem, Verification
from tests.release.test_releases import restored  # noqa: F401
from tests.support.cli import leafscar
from tests.support.completions import answer, calls, prune, search
from tests.support.site import FIRM, Script, Site, eventually

CARELESS = Script(
    calls(search("vessel lease")), calls(prune("4_0"), thought="Zyxwvut is off the point."), answer("2_0")
)
REASON = {"reason": "A request."}


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    monkeypatch.setattr(files, "_CACHED_SECONDS", 0)


@pytest.fixture
async def firm(site):
    """A replica, and three runs: a model's, one that is answered and rated, and one that follows that."""
    async with site.serve(script=CARELESS) as replica:
        await replica.ingest(FIRM)
        pruning = await replica.search("What caps a lease?", "script", request_id="once")
        answered = await replica.search("Who chaired the audit committee, Größe?", labels={"matter": "17"})
        await replica.RecordAnswer(run=answered.name, text="Okafor.", citations=[{"chunk_id": "6_0"}])
        await replica.RecordFeedback(run=answered.name, rating="RATING_UP", comment="Quixotic!")
        follower = await replica.search("And the canteen?", "builtin", follows=answered.name)
        yield replica, pruning.name, answered.name, follower.name


def offline(site):
    return verify_archive(site.archive, site.checkpoints, site.keys.verifier_keys)


def query(site, sql):
    for table in ("events", "runs", "exposures", "prunes"):
        sql = sql.replace(
            f"@{table}",
            f"read_parquet('{site.archive}/{table}/*/*.parquet', hive_partitioning = true) AS {table}",
        )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        return connection.sql(sql).fetchall()


async def routine(replica, span=None):
    newest = replica.service.parts[Published].newest_sizes()
    findings = replica.service.parts[Verifier].findings(
        JobPool(0), newest, summary := Verification(), span, routine=True
    )
    return [each.message async for each in findings if isinstance(each, Problem)], summary


async def all_about(replica, runs):
    found = [await replica.listed(), await replica.ListExposures(corpus="firm", document_id="cap")]
    for run in runs:
        found += [
            await replica.DescribeRun(run=run),
            await replica.events(run),
            await replica.GetRun(run=run),
        ]
        found += [
            await replica.GetContext(run=run, turn=1),
            await replica.ExplainMissing(run=run, document_id="cap"),
        ]
    for text in ("zyxwvut", "Groesse", "quixotic", "Okafor", "2019", "nowhere"):
        items = await replica.parts("item", "FindText", corpus="firm", text=text)
        found.append(sorted((each.run, each.kind, *each.places) for each in items if each.run))
    return found


async def test_nobody_has_to_know_where_a_run_is(site, firm):
    replica, *runs = firm
    pruning, answered, follower = runs
    before, done = await all_about(replica, runs), await replica.archive()
    assert (done.runs, done.segments, (await replica.archive()).runs) == (3, 1, 0)
    assert not site.sql(
        "SELECT FROM events WHERE stream ~ '^(runs|answers|feedback)/' UNION ALL SELECT FROM progress"
    )
    assert await all_about(replica, runs) == before
    assert (await replica.search("What caps a lease?", "script", request_id="once")).name == pruning

    late = await replica.RecordAnswer(run=answered, text="Belatedly.", citations=[{"chunk_id": "6_0"}])
    await replica.RecordFeedback(run=answered, rating="RATING_DOWN")
    fork = (await replica.ForkRun(run=pruning, restore=["4_0"]))[-1].run
    await replica.search("And parking?", follows=follower)
    assert late.answer.number == 2
    assert [each.run for each in await replica.parts("item", "FindText", text="belatedly") if each.run] == [
        answered
    ]
    assert verify_bundle(await replica.bundle(answered), site.keys.verifier_keys).answers_checked == 2
    assert verify_bundle(await replica.bundle(fork.name), site.keys.verifier_keys).prompts
    assert (await replica.listed())[1].chunks_seen == fork.chunks_seen
    for _ in range(2):
        assert (await replica.problems(), (await routine(replica))[0]) == ([], [])
        await replica.Rebuild()
        await replica.archive()
    assert (offline(site).runs, (await replica.backtest()).runs) == (5, 4)


async def test_other_engines_read_typed_tables_with_no_text(site, firm):
    replica, pruning, *_ = firm
    await replica.archive()
    exposed = (await replica.ListExposures(corpus="firm", document_id="cap")).exposures
    found = query(site, "SELECT run, pruned, returned FROM @exposures WHERE version = 4")
    assert set(found) == {(each.run, each.pruned, each.returned) for each in exposed}
    assert query(
        site, "SELECT run, turn, chunk FROM @prunes JOIN @runs USING (run) WHERE model = 'scripted'"
    ) == [(pruning, 2, "4_0")]
    assert query(site, "SELECT DISTINCT day FROM @events") == [(datetime.now(UTC).date(),)]
    assert "Zyxwvut" not in str(query(site, "SELECT * FROM @events"))
    with pytest.raises(duckdb.Error):
        query(site, f"SELECT * FROM read_parquet('{site.archive}/contents/*/*.parquet')")


async def test_runs_move_by_themselves_by_age_and_by_day_and_an_open_one_stays(site, long_ago, monkeypatch):
    monkeypatch.setattr(moving, "MOST_EVENTS", 1)
    with long_ago():
        async with site.serve() as replica:
            await replica.ingest(FIRM)
            for _ in range(10):
                await replica.search()
    async with site.serve() as replica:
        await replica.search()
        opened = (await replica.OpenRun(corpus="firm", query="lease")).run.name
        with pytest.raises(errors.InvalidArgument, match="--before"):
            await replica.Archive()
    async with site.serve(archive_days=30) as replica:
        await eventually(lambda: site.sql("SELECT count(*) FROM archived") == [(10,)])
        done = await leafscar(
            replica, "archive", "--before", (datetime.now(UTC) + timedelta(2)).date(), "--json"
        )
        assert int(json.loads(done.out)["runs"]) == 1
        await replica.tool("search_corpus", opened, query="lease")
        assert await replica.problems() == []
    assert (offline(site).segments, len(query(site, "SELECT DISTINCT day FROM @runs"))) == (3, 2)


async def test_the_serving_role_can_still_take_nothing_out_and_no_writer_adds_to_an_archived_run(site, firm):
    replica, pruning, *_ = firm
    await replica.archive()
    for statement in (
        "SELECT move_to_archive('{}', '[]')",
        "DELETE FROM archived",
        "SET leafscar.moving = 'on'; DELETE FROM events",
        "SELECT purge.step('contents', 'start')",
    ):
        with (
            psycopg.connect(site.url_as("leafscar_serve")) as serving,
            pytest.raises(psycopg.errors.InsufficientPrivilege),
        ):
            serving.execute(statement)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        site.sql("DELETE FROM log")
    with pytest.raises(psycopg.errors.UniqueViolation):
        site.sql("SELECT append_events(%s, 3, 1, '{a}', '{a}', '{NULL}', '{NULL}')", pruning)


async def test_with_the_archive_away_searches_and_erasures_go_on_and_what_needs_it_says_so(site, firm):
    replica, pruning, *_ = firm
    await replica.archive()
    away = site.archive.rename(site.archive.with_name("away"))
    new = await replica.search()
    assert verify_bundle(await replica.bundle(new.name), site.keys.verifier_keys).passages
    for call in (
        replica.DescribeRun(run=pruning),
        replica.FindText(text="lease"),
        replica.archive(),
        replica.problems(),
    ):
        with pytest.raises(errors.Unavailable, match="needs the archive"):
            await call
    assert [each.name for each in (await replica.Diagnose()).checks if "lacks segment 1" in str(each)] == [
        "archive"
    ]
    await replica.EraseRun(run=pruning, **REASON)
    away.rename(site.archive)
    assert (await replica.DescribeRun(run=pruning)).run.query == ""
    assert await replica.problems() == []
    async with site.serve(archive_url=None) as other:
        with pytest.raises(errors.FailedPrecondition, match="LEAFSCAR_ARCHIVE_URL"):
            await other.DescribeRun(run=pruning)


@pytest.mark.parametrize("table", ["events", "exposures", "contents"])
@pytest.mark.parametrize("fault", ["missing", "altered"])
async def test_a_missing_or_altered_file_shows_offline_and_in_the_background(site, firm, table, fault):
    replica, *_ = firm
    await replica.archive()
    key = "--key", site.keys.verifier_keys[0], "--checkpoints", site.checkpoints
    assert "3 runs" in (await leafscar(None, "verify", site.archive, *key)).out
    [path] = (site.archive / table).rglob("*.parquet")
    data = path.read_bytes()
    path.unlink()
    if fault == "altered":
        path.write_bytes(data[:90] + bytes([data[90] ^ 1]) + data[91:])
    if (table, fault) != ("contents", "altered"):
        assert fault in (await leafscar(None, "verify", site.archive, *key, status=1)).err
    problems, _ = await routine(replica, range(1000))
    assert any(fault in each and table in each for each in problems)
    assert any(fault in each.message for each in await replica.problems())


async def test_routine_verification_leaves_the_archive_out_but_notices_a_dropped_segment(site, firm):
    replica, pruning, *_ = firm
    moved = (await replica.archive()).events
    problems, summary = await routine(replica)
    assert (problems, summary.events) == ([], site.sql("SELECT count(*) FROM events")[0][0])
    assert summary.events + moved >= site.sql("SELECT log_size()")[0][0]
    site.tamper("DELETE FROM archived WHERE run = %s", pruning)
    assert any("its files have" in each for each in (await routine(replica, range(1000)))[0])
    site.tamper("DELETE FROM segments")
    assert any("each position once" in each for each in (await routine(replica))[0])


async def test_a_run_that_does_not_verify_stays_in_postgres(site, firm):
    replica, pruning, *_ = firm
    site.tamper("DELETE FROM contents WHERE stream = %s AND seq = 3", pruning)
    done = await replica.archive()
    assert (done.runs, done.broken) == (2, 1)


@pytest.mark.parametrize("writes", range(1, 8))
async def test_a_move_that_is_cut_off_after_any_write_is_finished_and_doubles_nothing(
    site, firm, monkeypatch, writes
):
    (replica, *_), write, left = firm, Folder._write, iter(range(writes - 1, -1, -1))

    def cut_off(folder, name, *rest):
        write(folder, name, *rest)
        if not name.startswith("log-") and not next(left):
            raise errors.Unavailable("Cut off.")

    with monkeypatch.context() as patch, pytest.raises(errors.Unavailable, match="Cut off"):
        patch.setattr(Folder, "_write", cut_off)
        await replica.archive()
    await replica.EraseDocument(corpus="firm", document_id="chair", **REASON)
    await replica.RecordAnswer(run=(await replica.search("parking")).name, text="In January.")
    await replica.archive()
    assert query(site, "SELECT count(*), count(DISTINCT run) FROM @runs") == [(4, 4)]
    assert (offline(site).runs, await replica.problems()) == (4, [])


async def test_a_restore_to_before_a_move_takes_its_files_over(site):
    folder, servers = site.archive.parent, (site.postgres, site.opensearch_url, site.embedder)
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        kept, erased = [(await replica.search(query)).name for query in ("lease", "Zyxwvut")]
    with Site(*servers, folder, template=site.name) as backup:
        async with site.serve() as replica:
            await replica.RecordAnswer(run=kept, text="Lost with the restore.")
            await replica.search("Lost too.")
            await replica.archive()
            await replica.EraseRun(run=erased, **REASON)
        async with backup.serve(purge_seconds=0) as replica:
            await replica.Recover(**REASON)
            await eventually(lambda: backup.sql("SELECT FROM purged"))
            assert {run for (run,) in backup.sql("SELECT run FROM archived")} == {kept, erased}
            text = replica.service.parts[Database].archive.archive.text_of(
                Segment(1, datetime.now(UTC).date())
            )
            assert erased not in text["run"].to_pylist()
            assert (await replica.RecordAnswer(run=kept, text="Anew.")).answer.number == 1
            await replica.search()
            assert (await replica.archive()).runs == 1
            assert await replica.problems() == []
        with Site(*servers, folder, template=backup.name) as second:
            async with backup.serve() as replica:
                await replica.search()
            async with second.serve() as replica:
                await replica.Recover(**REASON)
                assert await replica.problems() == []
    assert query(site, "SELECT count(*), count(DISTINCT run) FROM @runs") == [(4, 4)]
    assert offline(site).segments == 2


async def test_text_that_comes_back_from_a_backup_is_found_and_purged_again(site, firm):
    replica, pruning, *_ = firm
    await replica.archive()
    [file] = site.archive.glob("contents/*/*.parquet")
    copy = file.read_bytes()
    await replica.EraseRun(run=pruning, **REASON)
    await replace(replica.service.parts[Purger], seconds=0).when_due()
    assert await replica.problems() == []
    file.write_bytes(copy)
    assert ["archive --purge" in each.message for each in await replica.problems()] == [True]
    assert (
        "not both" in (await leafscar(replica, "archive", "--purge", "--before", "2030-01-01", status=1)).err
    )
    await leafscar(replica, "archive", "--purge")
    assert await replica.problems() == []
    file.write_text("junk")
    with pytest.raises(errors.LedgerBroken, match="was altered"):
        await replica.DescribeRun(run=pruning)


async def test_a_purge_reaches_an_archived_run_that_a_restore_lost(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    with Site(
        site.postgres, site.opensearch_url, site.embedder, site.archive.parent, template=site.name
    ) as backup:
        async with site.serve(script=CARELESS) as replica:
            await replica.search("What caps a lease?", "script")
            await replica.archive()
        async with backup.serve(purge_seconds=0) as replica:
            await replica.Recover(**REASON)
            archive, segment = (
                replica.service.parts[Database].archive.archive,
                Segment(1, datetime.now(UTC).date()),
            )
            assert "Zyxwvut" in str(archive.text_of(segment)["body"].to_pylist())
            await replica.EraseDocument(corpus="firm", document_id="cap", **REASON)
            await eventually(lambda: backup.sql("SELECT FROM purged"))
            assert archive.text_of(segment)["seq"].to_pylist() == [1, 2]  # The query, and the first prompt.
            assert await replica.problems() == []


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
async def test_an_earlier_release_s_ledger_migrates_archives_purges_and_verifies(restored):  # noqa: F811
    migrate(restored.url)
    async with restored.serve() as replica:
        before = await replica.described()
        assert (await replica.archive()).runs == len([run for run in before if run.HasField("end_time")]) > 0
    async with restored.serve(purge_seconds=0) as replica:
        await eventually(lambda: restored.sql("SELECT FROM purged"))
        assert (await replica.described(), await replica.problems()) == (before, [])
        await replica.Rebuild()
        for run in before:
            assert verify_bundle(await replica.bundle(run.name), restored.keys.verifier_keys).run == run.name
    assert offline(restored).runs


async def test_the_feed_gives_each_event_once_in_order_with_no_text(site, firm):
    replica, *_ = firm
    await replica.service.parts[Checkpointer].checkpoint()
    first = (await leafscar(replica, "audit", "tail")).lines
    await replica.archive()
    whole = await leafscar(replica, "audit", "tail")
    assert whole.lines[: len(first)] == first and "Zyxwvut" not in whole.out and "admin" in whole.out
    assert [line["position"] for line in whole.lines] == list(range(len(whole.lines)))
    following = replica.stream("TailLog", after=len(whole.lines) - 1, epoch=1, follow=True)
    run, positions = await replica.search(), []
    async for page in following:
        positions += [each.position for each in page.events]
        if any(run.name in each.record and "runCompleted" in each.record for each in page.events):
            break
    await following.aclose()
    assert positions == list(range(len(whole.lines), positions[-1] + 1))
    with pytest.raises(errors.FailedPrecondition, match="no such position"):
        await replica.TailLog(after=10**6)


async def test_a_run_that_was_queued_keeps_its_first_prompt_through_an_erasure_and_its_purge(site):
    async with site.serve(script=CARELESS) as replica:
        await replica.ingest(FIRM)
        run = await replica.search("What caps a lease?", "script", rollouts=2)
        await replica.archive()
        await replica.EraseDocument(corpus="firm", document_id="cap", **REASON)
        await replace(replica.service.parts[Purger], seconds=0).when_due()
        _, resumed, prompt, *_ = (await replica.ListEvents(run=run.rollouts[0])).events
        assert (resumed.WhichOneof("fact"), prompt.prompt_issued.turn, prompt.erased) == (
            "run_resumed",
            1,
            False,
        )
        pieces = await replica.ExportRun(run=run.name, everything_read=True)
        verify_bundle(b"".join(each.data for each in pieces).split(b"\n"), site.keys.verifier_keys)
