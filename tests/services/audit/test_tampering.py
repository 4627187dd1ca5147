"""What a database's owner can do to the ledger, and where `audit verify` says it was done."""

import base64
import hashlib
import json
import shutil

import psycopg
import pytest

from leafscar import errors
from leafscar.proof.merkle import Frontier
from leafscar.record.format import split
from leafscar.v1.common_pb2 import FAILURE_LEDGER_BROKEN
from leafscar.v1.events_pb2 import Event
from tests.support.completions import answer, calls, prune, search
from tests.support.site import FIRM, Script

SCRIPT = Script(calls(search("lease")), calls(prune("3_0")), answer("4_0"))
LAST_SEQ = 13
EDIT = "convert_to(replace(convert_from({}, 'UTF8'), '{}', '{}'), 'UTF8')"
AT = " WHERE stream = '{run}' AND seq = "


@pytest.fixture
async def recorded(site):
    """A replica, and a run that a checkpoint covers."""
    async with site.serve(script=SCRIPT) as replica:
        await replica.ingest(FIRM)
        run = await replica.search(policy="script")
        assert await replica.problems() == []
        yield replica, run.name


@pytest.mark.parametrize(
    "statement", ["UPDATE events SET seq = seq", "DELETE FROM events", "TRUNCATE events"]
)
def test_events_cannot_be_changed_even_by_a_superuser(site, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="append-only"):
        site.sql(statement)


@pytest.mark.parametrize("table", ["events", "contents", "passages", "log"])
def test_the_serving_role_can_take_nothing_out_of_the_ledger(site, table):
    with (
        psycopg.connect(site.postgres.login_url(site.name, "leafscar_serve")) as connection,
        pytest.raises(psycopg.errors.InsufficientPrivilege, match="permission denied"),
    ):
        connection.execute(f"DELETE FROM {table}")


RUN_ATTACKS = {
    "edit a record": (f"UPDATE events SET record = {EDIT.format('record', '3_0', '5_0')}{AT}10", 10, "MAC"),
    "edit content": (
        f"UPDATE contents SET body = {EDIT.format('body', 'Thinking', 'Guessing')}{AT}3",
        3,
        "commitment",
    ),
    "edit a passage": (
        f"UPDATE passages SET body = {EDIT.format('body', '12 million', '99 million')}",
        5,
        "passage 4_0",
    ),
    "delete a middle event": (f"DELETE FROM events{AT}6", 6, "missing"),
    "delete the last event": (f"DELETE FROM events{AT}{LAST_SEQ}", LAST_SEQ, "deleted"),
    "delete a whole run": ("DELETE FROM events WHERE stream = '{run}'", 1, "deleted"),
    "remove content": (f"DELETE FROM contents{AT}3", 3, "no erasure"),
    "remove a passage": ("DELETE FROM passages WHERE version = 4", 5, "no erasure"),
    "edit an exposure row": ("UPDATE exposures SET shown = array_remove(shown, 3)", 0, "`exposures`"),
    "hide a prune": ("DELETE FROM prunes", 0, "`prunes`"),
    "edit a count": ("UPDATE progress SET pruned = 0", 0, "`progress`"),
    "claim an erasure": ("UPDATE runs SET erased = 'whole'", 0, "`runs`"),
}


@pytest.mark.parametrize(("statement", "seq", "cause"), RUN_ATTACKS.values(), ids=RUN_ATTACKS)
async def test_tampering_with_a_run_is_found_at_its_place(site, recorded, statement, seq, cause):
    replica, run = recorded
    site.tamper(statement.replace("{run}", run))
    assert any((p.stream, p.seq) == (run, seq) and cause in p.message for p in await replica.problems())


OTHER_ATTACKS = {
    "grant a role": ("INSERT INTO grants VALUES ('callers/x', '*', 5, 'key:x')", "`grants`"),
    "open a document": ("UPDATE versions SET readers = '{x}' WHERE version = 2", "`versions`"),
    "hide text from grep": (
        "UPDATE chunks SET folded = '' WHERE version = 2",
        "version 2 is not as it should be",
    ),
    "edit the tree": ("UPDATE tree SET hash = sha256(hash)", "stored tree does not match"),
}


@pytest.mark.parametrize(("statement", "cause"), OTHER_ATTACKS.values(), ids=OTHER_ATTACKS)
async def test_tampering_with_a_derived_table_is_found_and_rebuild_mends_it(site, recorded, statement, cause):
    replica, _ = recorded
    site.tamper(statement)
    assert any(cause in problem.message for problem in await replica.problems())
    await replica.Rebuild()
    assert await replica.problems() == []


async def test_an_edited_record_is_never_served(site, recorded):
    replica, run = recorded
    site.tamper(RUN_ATTACKS["edit a record"][0].replace("{run}", run))
    with pytest.raises(errors.LedgerBroken, match=f"{run} seq 10"):
        await replica.GetContext(run=run)
    with pytest.raises(errors.LedgerBroken, match=f"{run} seq 10"):
        await replica.DescribeRun(run=run)


@pytest.mark.parametrize(
    ("statement", "seq"),
    [
        (f"UPDATE events SET record = {EDIT.format('record', 'script', 'chat')}{AT}1", 1),
        (f"UPDATE contents SET body = {EDIT.format('body', 'vessel', 'canteen')}{AT}1", 1),
        (f"UPDATE events SET record = 'no JSON'{AT}{LAST_SEQ}", LAST_SEQ),
        (f"DELETE FROM events{AT}1", 1),
        ("DELETE FROM events WHERE stream = '{run}'", 1),
    ],
    ids=["edit the start", "edit the query", "edit the end", "delete the start", "delete all"],
)
async def test_a_broken_run_is_listed_as_such_and_hides_no_other(site, recorded, statement, seq):
    replica, run = recorded
    site.tamper(statement.replace("{run}", run))
    await replica.search()
    sound, broken = (await replica.ListRuns()).runs
    assert (sound.query, sound.failure_message) == ("vessel lease", "")
    assert f"{run} seq {seq}:" in broken.failure_message
    assert [field.name for field, _ in broken.ListFields()] == ["name", "failure_message"]


async def test_an_edited_passage_fails_the_search_that_finds_it(site, replica):
    site.tamper(RUN_ATTACKS["edit a passage"][0])
    with pytest.raises(errors.RunFailed, match="Passage 4_0 was edited") as failed:
        await replica.search()
    assert (await replica.GetRun(run=failed.value.run)).run.failure == FAILURE_LEDGER_BROKEN
    with pytest.raises(errors.LedgerBroken):
        await replica.GetDocument(corpus="firm", document_id="cap")
    assert any("version 4 has a passage that was edited" in p.message for p in await replica.problems())


async def test_edited_metadata_is_never_served(site, replica):
    await replica.ingest({"note": {"text": "A durian.", "metadata": {"status": "draft"}}})
    run = await replica.search("durian")
    site.tamper(
        f"UPDATE contents SET body = {EDIT.format('body', 'draft', 'final')} WHERE stream ~ '^corpora'"
    )
    with pytest.raises(errors.LedgerBroken, match="commitment"):
        await replica.GetRun(run=run.name)


async def test_a_run_removed_from_every_table_is_missed_by_the_checkpoint(site, recorded):
    replica, run = recorded
    [(first,)] = site.sql("SELECT min(position) FROM log WHERE stream = %s", run)
    for table, column in [(t, "stream") for t in ("events", "contents", "log")] + [("runs", "name")]:
        site.tamper(f"DELETE FROM {table} WHERE {column} = %s", run)
    assert any(f"log position {first} is missing" in problem.message for problem in await replica.problems())


async def test_a_well_formed_erasure_that_the_service_did_not_write_excuses_nothing(site, recorded):
    replica, run = recorded
    [(corpus, seq, head)] = site.sql(
        "SELECT stream, seq, sha256('\\x00' || record) FROM events WHERE stream ~ '^corpora' ORDER BY seq DESC LIMIT 1"
    )
    forged = Event(
        format=1, stream=corpus, seq=seq + 1, previous=head, erasure_applied={"id": "x", "erased_runs": [run]}
    )
    site.sql(
        "SELECT append_events(%s, %s, 1, %s, %s, '{NULL}', '{NULL}')",
        corpus,
        seq + 1,
        [split(forged)[0]],
        [bytes(32)],
    )
    site.tamper("DELETE FROM contents WHERE stream = %s", run)

    problems = {(problem.stream, problem.seq): problem.message for problem in await replica.problems()}
    assert "forged" in problems[corpus, seq + 1]
    assert "no erasure" in problems[run, 1]
    assert site.sql("SELECT position FROM log WHERE (stream, seq) = (%s, %s)", corpus, seq + 1) == []


@pytest.mark.parametrize("ledger_key_stolen", [False, True])
async def test_history_rewritten_with_every_hash_recomputed_is_found_and_never_signed(
    site, recorded, ledger_key_stolen
):
    replica, run = recorded
    head = b""
    for seq, record in site.sql("SELECT seq, record FROM events WHERE stream = %s ORDER BY seq", run):
        fields = json.loads(record)
        if seq >= 10:
            fields.get("chunksPruned", {})["tokensFreed"] = 1
            fields["previous"] = base64.b64encode(head).decode()
            record = json.dumps(fields).encode()
        head = hashlib.sha256(b"\0" + record).digest()
        mac = site.keys.mac(1, head) if ledger_key_stolen else None
        site.tamper(
            "UPDATE events SET record = %s, mac = coalesce(%s, mac) WHERE (stream, seq) = (%s, %s)",
            record,
            mac,
            run,
            seq,
        )
        site.tamper("UPDATE log SET hash = %s WHERE (stream, seq) = (%s, %s)", head, run, seq)
    edge = Frontier()
    for (leaf,) in site.sql("SELECT hash FROM log ORDER BY position"):
        for level, index, digest in edge.append(leaf):
            site.sql("UPDATE tree SET hash = %s WHERE (level, index) = (%s, %s)", digest, level, index)
    published = sorted(site.checkpoints.rglob("*.note"))

    problems = await replica.problems()
    assert any("history was rewritten at log positions" in problem.message for problem in problems)
    assert ledger_key_stolen or (problems[0].stream, problems[0].seq) == (run, 10)
    assert sorted(site.checkpoints.rglob("*.note")) == published
    with pytest.raises(errors.FailedPrecondition, match="halted"):
        await replica.search()


async def test_a_leaf_put_straight_into_the_log_is_not_signed(site, recorded):
    replica, _ = recorded
    site.sql("INSERT INTO log SELECT max(position) + 1, 'runs/forged', 1, sha256('x') FROM log")
    with pytest.raises(errors.LedgerBroken, match="not signed"):
        await replica.ProveConsistency()


async def test_a_forged_checkpoint_is_not_believed(site, recorded):
    replica, _ = recorded
    newest = max(site.checkpoints.rglob("*.note"))
    newest.write_text(newest.read_text().replace("/1\n", "/1\n1"))
    assert any("cannot be trusted" in problem.message for problem in await replica.problems())


async def test_an_emptied_checkpoint_folder_is_reported(site, recorded):
    replica, _ = recorded
    assert (await replica.VerifyLedger())[-1].summary.oldest_checkpoint_size == 0
    shutil.rmtree(site.checkpoints)
    assert (await replica.VerifyLedger())[-1].summary.oldest_checkpoint_size > LAST_SEQ
