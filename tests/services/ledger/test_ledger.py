"""The log under late commits, long runs, rebuilds, restores and other releases."""

import asyncio
import subprocess

import pytest

from leafscar import errors
from leafscar.ledger import Author, Ledger
from leafscar.ledger.projections import COLUMNS
from leafscar.migrations import migrate
from leafscar.operations.local.postgres import Postgres
from leafscar.v1.events_pb2 import Event
from tests.services.governance.test_erasure import ERASE, QUOTING, UNAWARE, places_holding
from tests.support.completions import answer, calls, grep, read
from tests.support.site import FIRM, Script, Site, documents_of


@pytest.fixture(scope="module")
def new_cluster(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("restored"), settings={"fsync": "off"})
    server.start()
    yield server
    server.destroy()


def back_up(site, folder):
    """The commands of docs/operations.md, here and in `restore`."""
    roles, data = folder / "roles.sql", folder / "leafscar.dump"
    subprocess.run(
        [Postgres.binary("pg_dumpall"), "--roles-only", "--dbname", site.url, "--file", roles], check=True
    )
    subprocess.run(
        [Postgres.binary("pg_dump"), "--format=custom", "--dbname", site.url, "--file", data], check=True
    )
    return roles, data


def restore(site, backup, cluster):
    roles, data = backup
    subprocess.run(
        [Postgres.binary("psql"), "--dbname", cluster.url, "--file", roles], check=True, capture_output=True
    )
    restored = Site(cluster, site.opensearch_url, site.embedder, site.key_file.parent, template="template0")
    subprocess.run(
        [Postgres.binary("pg_restore"), "--exit-on-error", "--dbname", restored.url, data], check=True
    )
    return restored


async def test_an_event_that_commits_late_is_still_sealed_and_projected(site, replica):
    ledger = replica.service.parts[Ledger]
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    async with ledger.database.transaction() as slow:
        writer = await ledger.writer(slow, run, Author())
        writer.add(Event(run_completed={"suspects": [{"chunk": "1_0"}]}))
        await writer.flush(slow)
        later = await replica.search()
        await replica.ProveConsistency()
    assert await replica.problems() == []
    last = dict(site.sql("SELECT stream, max(position) FROM log GROUP BY stream"))
    assert last[run] > last[later.name]
    assert site.sql("SELECT value FROM totals WHERE (policy, name) = ('external', 'suspect_prunes')") == [
        (1,)
    ]


async def test_100_kb_that_stays_in_context_for_50_turns_is_stored_once(site):
    pages = {
        f"page {n}": f"Clause {n} binds. " + "Notwithstanding aforementioned responsibilities, " * 200
        for n in range(10)
    }
    script = Script(calls(*(read(str(n)) for n in range(1, 11))), *[calls(grep("absent"))] * 49, answer("1"))
    async with site.serve(script=script, max_turns=51) as replica:
        await replica.ingest(pages)
        run = await replica.search(policy="script")
        assert (await replica.GetContext(run=run.name, turn=51)).prompt_text.count("Notwithstanding") == 2000
    stored = site.sql(
        "SELECT record FROM events UNION ALL SELECT body FROM contents UNION ALL SELECT body FROM passages"
    )
    assert sum(data.count(b"Notwithstanding") for (data,) in stored) == 2000


async def test_rebuild_makes_every_table_and_index_again(site, replica):
    await replica.user("ada", "search")
    await replica.ingest({"cap": "Policy TL-204 caps a vessel lease at €15 million."}, request_id="r")
    await replica.PlaceHold(corpus="firm", reason="A court order.")
    before = await replica.search()
    waiting = (await replica.OpenRun(corpus="firm", query="q")).run.name
    [(vectors,)] = site.sql(
        "SELECT format('vectors.%%I', substr(id, 9)) FROM corpora WHERE name = %s", "firm"
    )
    site.sql(f"DROP TABLE {vectors}")
    site.sql(f"TRUNCATE {', '.join(COLUMNS)}, tree, chunks, leases, search_indexes")

    assert (await replica.Rebuild()).chunks_embedded == 7
    assert await replica.problems() == []
    assert (await replica.search()).results == before.results
    assert documents_of(await replica.tool("grep_corpus", waiting, pattern="million")) == ["cap"]


async def test_a_dump_of_concurrent_appends_verifies_in_a_new_cluster_and_goes_on(
    site, new_cluster, tmp_path
):
    async with site.serve() as first, site.serve() as second:
        await first.ingest(FIRM)
        await asyncio.gather(*(replica.search() for replica in (first, second) * 10))
    with restore(site, back_up(site, tmp_path), new_cluster) as restored:
        async with restored.serve() as replica:
            run = await replica.search()
            assert await replica.problems() == []
            assert (await replica.ProveInclusion(stream=run.name, seq=8)).position > 160
            with pytest.raises(errors.FailedPrecondition, match="nothing to recover"):
                await replica.Recover(reason="A drill.")


async def test_an_older_backup_halts_until_recovered_and_what_was_erased_stays_erased(
    site, new_cluster, tmp_path
):
    async with site.serve(script=Script(*QUOTING), policies={"unaware": UNAWARE}) as replica:
        await replica.ingest(FIRM)
        await replica.search(policy="script")
        kept = await replica.search(policy="unaware")
        await replica.ProveConsistency()
        [(backed_up,)], backup = site.sql("SELECT count(*) FROM log"), back_up(site, tmp_path)
        await replica.ingest({"late": "A dirigible lease, added after the backup."})
        lost = await replica.search()
        await replica.EraseDocument(**ERASE)
    [(published,)] = site.sql("SELECT count(*) FROM log")

    for epoch in (2, 3):  # The same backup may be needed twice.
        with restore(site, backup, new_cluster) as restored:
            async with restored.serve() as replica:
                assert restored.sql("SELECT chunk FROM passages WHERE version = 6")
                with pytest.raises(errors.FailedPrecondition, match="leafscar recover"):
                    await replica.search()
                assert any("leafscar recover" in problem.message for problem in await replica.problems())

                recovered = await replica.Recover(reason="The disk failed.")
                recovery = recovered.recovery
                assert (recovery.epoch, recovery.lost_from, recovered.erasures_applied) == (
                    epoch,
                    backed_up,
                    1,
                )
                assert epoch > 2 or recovery.lost_to == published
                assert places_holding(restored) == set()
                assert (await replica.ingest(FIRM)).outcomes[-1].cause

                await replica.ingest({"new": "A submarine lease, under the lost document's number."})
                [found, *_] = await replica.events(
                    (await replica.search("dirigible")).name, "tool_call_finished"
                )
                assert not any(found.lexical_ranks)
                assert documents_of(await replica.search("submarine"))[0] == "new"
                replayed = await replica.GetContext(run=kept.name, turn=2)
                assert [list(replayed.prompt_token_ids)] == UNAWARE.prompts[kept.name, 2]
                with pytest.raises(errors.NotFound):
                    await replica.GetRun(run=lost.name)
                first, last = await replica.VerifyLedger()
                assert (first.recovery.log_recovered, last.summary.ok) == (recovery, True)
                assert (await replica.ProveConsistency()).checkpoint.startswith(f"{site.keys.name}/{epoch}\n")


async def test_recovery_erases_a_run_that_met_the_document_only_after_the_backup(site, tmp_path):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        run = (await replica.OpenRun(corpus="firm", query="patient Qwertz")).run.name
    with Site(site.postgres, site.opensearch_url, site.embedder, tmp_path, template=site.name) as restored:
        async with site.serve() as replica:
            await replica.tool("grep_corpus", run=run, pattern="Zyxwvut")
            await replica.EraseDocument(**ERASE, whole_runs=True)
        async with restored.serve() as replica:
            assert places_holding(restored, "Qwertz")
            await replica.Recover(reason="The disk failed.")
            assert places_holding(restored, "Qwertz") == set()
            assert await replica.problems() == []


async def test_a_schema_that_is_missing_or_has_left_this_release_behind_is_refused(site):
    migrate(site.url)
    site.sql("UPDATE alembic_version SET version_num = '9999'")
    async with site.serve() as replica:  # It has only added to ours, so an upgrade can roll.
        assert await replica.problems() == []
    for change, cause in [
        ("DELETE FROM compatible_revisions", "newer than this release"),
        ("DROP TABLE alembic_version", "leafscar migrate"),
    ]:
        site.sql(change)
        with pytest.raises(errors.FailedPrecondition, match=cause):
            async with site.serve():
                pass


async def test_recovery_erases_again_what_was_found_on_a_person(site, tmp_path):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        await replica.ingest({"chair": "The committee had a chair."})
        user = replica.acting_for("Zyxwvut")
        run = (await user.search(top_k=1, labels={"for": "Zyxwvut"})).name
        await user.RecordAnswer(run=run, text="Ask Zyxwvut.")
        hold = await replica.PlaceHold(corpus="firm", runs={"users": ["Zyxwvut"]}, reason="Inquiry.")
        await replica.FindText(text="Zyxwvut")
    with Site(site.postgres, site.opensearch_url, site.embedder, tmp_path, template=site.name) as restored:
        site.keys.rotate()
        async with site.serve() as replica:
            await replica.ReindexCorpus(corpus="firm", chunk_tokens=60)
            await replica.ReleaseHold(corpus="firm", hold_id=hold.hold_id, reason="Closed.")
            await replica.EraseFound(text="Zyxwvut", reason="Asked.")
        async with restored.serve() as replica:
            assert (await replica.Recover(reason="The disk failed.")).erasures_applied == 1
            assert (places_holding(restored), await replica.problems()) == (set(), [])
            assert (await replica.GetDocument(corpus="firm", document_id="chair")).chunks
            assert (await replica.ListHolds(corpus="firm")).holds == []
            await replica.EraseDocument(corpus="firm", document_id="parking", reason="Asked.")


async def test_recovery_spares_the_document_that_has_an_erased_ones_number(site, tmp_path):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    with Site(site.postgres, site.opensearch_url, site.embedder, tmp_path, template=site.name) as older:
        async with site.serve() as replica:
            await replica.ingest({"kept": "The seventh version."})
            await replica.ProveConsistency()
        async with older.serve() as replica:
            await replica.Recover(reason="The disk failed.")
            await replica.ingest({"erased": "Another seventh version."})
            await replica.EraseDocument(corpus="firm", document_id="erased", reason="Asked.")
        async with site.serve() as replica:
            await replica.Recover(reason="A newer backup turned up.")
            assert (await replica.GetDocument(corpus="firm", document_id="kept")).document.version == 7
