"""An auditor's questions, and proofs of the answers."""

import base64
import json
import random
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import psycopg
import pytest

from leafscar import errors
from leafscar.governance.review.activity import activity
from leafscar.harness.actions import call_tools, give_answer
from leafscar.ledger import Keyring
from leafscar.ledger.postgres import rows
from leafscar.proof import ProofError
from leafscar.proof.merkle import verify_consistency, verify_inclusion
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.record.bundle import verify_bundle
from leafscar.v1.audit_pb2 import Moment
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.site import FIRM, Script, documents_of

SCRIPT = Script(
    calls(search("vessel lease cap")),
    calls(prune("4_0", "3_0"), thought="The cap looks beside the point."),
    calls(search("limit on one lease")),
    lambda run: answer("2_0") if "4_0" in run.pruned else answer("4_0", "2_0"),
)


@pytest.fixture
async def replica(site):
    async with site.serve(script=SCRIPT) as replica:
        await replica.ingest(FIRM)
        yield replica


async def test_runs_are_listed_newest_first_by_caller_corpus_time_state_and_policy(replica):
    await replica.ingest({"a": "Another corpus."}, corpus="other")
    first = await (await replica.user("ada", "search")).search()
    second, third = await replica.search(policy="script"), await replica.search(corpus="other")
    fourth = (await replica.OpenRun(corpus="firm", query="q")).run

    async def listed(**fields):
        return [run.name for run in (await replica.ListRuns(**fields)).runs]

    assert await listed() == [fourth.name, third.name, second.name, first.name]
    assert await listed(caller="key:ada") == [first.name]
    assert await listed(corpus="other") == [third.name]
    assert await listed(since=second.create_time, until=fourth.create_time) == [third.name, second.name]
    assert await listed(state="RUN_STATE_RUNNING") == [fourth.name]
    assert await listed(policy="script") == [second.name]
    token = (await replica.ListRuns(page_size=3)).next_page_token
    assert await listed(page_token=token) == [first.name]
    with pytest.raises(errors.InvalidArgument, match="page token"):
        await listed(page_token="nonsense")


async def test_the_life_of_a_chunk(replica):
    run = await replica.search(policy="script")
    life = await replica.TraceChunk(run=run.name, chunk_id="4_0")
    shown, pruned, echoed = life.moments[:3]
    assert life.chunk.passage.document == "cap"
    assert (shown.kind, shown.turn, shown.rank, shown.lexical_rank, shown.dense_rank) == (
        Moment.KIND_SHOWN,
        1,
        1,
        1,
        1,
    )
    assert json.loads(shown.call.arguments) == {"query": "vessel lease cap"}
    assert (pruned.kind, pruned.turn, pruned.reasoning) == (
        Moment.KIND_PRUNED,
        2,
        "The cap looks beside the point.",
    )
    assert (echoed.kind, echoed.turn) == (Moment.KIND_ECHOED, 3)


async def test_exposure_tells_candidate_shown_pruned_and_returned_apart_across_versions(replica):
    pruner = await replica.search(policy="script")
    await replica.ingest({"cap": "Policy TL-204 caps a vessel lease at €15 million."})
    returner = await replica.search()
    await replica.ingest({f"minutes {n}": f"Parking permits, item {n}." for n in range(12)})
    passer = await replica.search("parking permits")

    async def exposed(**fields):
        found = (await replica.ListExposures(corpus="firm", document_id="cap", **fields)).exposures
        return {exposure.run: (exposure.shown, exposure.pruned, exposure.returned) for exposure in found}

    seen = {pruner.name: (True, True, False), returner.name: (True, False, True)}
    assert await exposed() == seen
    assert await exposed(candidates=True) == seen | {passer.name: (False, False, False)}
    old, new = (await replica.ListVersions(corpus="firm", document_id="cap")).versions
    assert (old.version, old.valid_to, new.valid_to) == (4, new.valid_from, 0)


async def test_each_read_is_recorded_under_the_readers_name(site, replica):
    run = await replica.search()
    auditor = await replica.user("auditor", "audit")
    await auditor.GetContext(run=run.name, turn=1)
    await auditor.ListExposures(corpus="firm", document_id="cap")
    events = (await replica.ListStream(stream=(await auditor.WhoAmI()).actor)).events
    assert [(e.actor_name, e.record_read.method, e.record_read.run) for e in events[1:]] == [
        ("key:auditor", "GetContext", run.name),
        ("key:auditor", "ListExposures", ""),
    ]


async def test_the_sql_views_answer_an_auditor_who_has_only_them(site, replica):
    await replica.ingest({"odd": {"title": "A\0B \\u0000", "text": "A title with NUL."}})
    run = await replica.search("the cap?", "script")
    await replica.ProveConsistency()
    with psycopg.connect(site.postgres.login_url(site.name, "leafscar_audit"), autocommit=True) as connection:

        def sql(query):
            return connection.execute(query).fetchall()

        assert sql("SELECT run, corpus, caller, query, state FROM audit.runs") == [
            (run.name, "firm", "admin", "the cap?", "completed")
        ]
        assert sql("SELECT document, turn FROM audit.prunes ORDER BY 1") == [("canteen", 2), ("cap", 2)]
        assert sql("SELECT run, pruned FROM audit.exposures WHERE document = 'cap'") == [(run.name, True)]
        assert sql("SELECT title FROM audit.documents WHERE document = 'odd'") == [("A\ufffdB \\u0000",)]
        assert sql("SELECT count(*) FROM audit.events WHERE fact = 'chunksPruned'") == [(1,)]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql("SELECT * FROM api_keys")


async def test_proofs_lead_from_an_event_to_a_checkpoint_and_from_there_to_the_next(site, replica):
    def opened(note):
        return Checkpoint.parse(open_note(note, site.keys.verifier_keys))

    event = (await replica.events((await replica.search(policy="script")).name))[-1]
    included = await replica.ProveInclusion(stream=event.stream, seq=event.seq)
    old = opened(included.checkpoint)
    verify_inclusion(included.position, old.size, event.hash, included.proof, old.root)
    await replica.search(policy="script")
    extended = await replica.ProveConsistency(old_size=old.size)
    new = opened(extended.checkpoint)
    verify_consistency(old.size, new.size, extended.proof, old.root, new.root)
    assert extended.checkpoint in [path.read_text() for path in site.checkpoints.rglob("*.note")]


async def test_after_a_rotation_old_events_verify_and_the_new_key_signs(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        run = await replica.search()
    site.keys.rotate()
    old_key, new_key = site.keys.verifier_keys
    async with site.serve() as replica:
        await replica.search()
        assert await replica.problems() == []
        bundle = await replica.bundle(run.name)
    assert site.sql("SELECT DISTINCT key_id FROM events ORDER BY 1") == [(1,), (2,)]
    assert verify_bundle(bundle, [new_key]).prompts == 2
    with pytest.raises(ProofError, match="not signed by a key that you gave"):
        verify_bundle(bundle, [old_key])


async def test_a_bundle_verifies_offline_and_any_change_to_it_fails(site, replica, tmp_path):
    bundle = await replica.bundle((await replica.search(policy="script")).name)
    keys = site.keys.verifier_keys
    verified = verify_bundle(bundle, keys)
    assert (verified.prompts, verified.passages, verified.incomplete) == (4, 6, [])
    with pytest.raises(ProofError):
        verify_bundle(bundle, Keyring.create(tmp_path / "other.json", site.keys.name).verifier_keys)

    chance = random.Random(1)
    for at, line in enumerate(bundle):
        entry = json.loads(line)
        for key, value in entry.items():
            for changed in (
                {k: v for k, v in entry.items() if k != key},
                entry | {key: altered(value, chance)},
            ):
                with pytest.raises(errors.LeafscarError):
                    verify_bundle([*bundle[:at], json.dumps(changed).encode(), *bundle[at + 1 :]], keys)
        with pytest.raises(errors.LeafscarError):
            verify_bundle([*bundle, line], keys)
        if "runCompleted" in entry.get("record", ""):
            assert verify_bundle(bundle[:at] + bundle[at + 1 :], keys).incomplete
        else:
            with pytest.raises(errors.LeafscarError):
                verify_bundle(bundle[:at] + bundle[at + 1 :], keys)


def altered(value, chance):
    if isinstance(value, list):
        return [altered(value[0], chance), *value[1:]]
    if isinstance(value, int):
        return value + 1
    at = chance.randrange(len(value))
    return value[:at] + ("B" if value[at] == "A" else "A") + value[at + 1 :]


async def test_a_bundle_says_when_its_run_had_not_ended(site, replica):
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    assert verify_bundle(await replica.bundle(run), site.keys.verifier_keys).incomplete == [run]


async def test_an_18_mb_export_reaches_a_client_with_default_limits(site, replica):
    budget = {"budget_soft": 10**8, "budget_reject": 10**8, "budget_window": 10**8, "max_turns": 200}

    class Wordy:
        prompt_format, model = PROMPT_FORMAT_STATE, ""

        async def respond(self, question):
            if len(question.run.turns) > 9:
                return give_answer("", [])
            return call_tools("x" * 2_000_000, [grep("lease")])

    async with site.serve(policies={"wordy": Wordy()}, **budget) as roomy:
        run = await roomy.search(policy="wordy")
    parts = await replica.ExportRun(run=run.name, everything_read=True)
    assert sum(len(part.data) for part in parts) > 18_000_000
    assert (
        verify_bundle(b"".join(part.data for part in parts).splitlines(), site.keys.verifier_keys).prompts
        == 10
    )
    assert (await replica.ListEvents(run=run.name, page_size=1000)).next_page_token


async def test_a_fork_wins_back_pruned_evidence_and_leaves_its_parent_untouched(site, replica):
    parent = await replica.search(policy="script")
    ledger = await replica.events(parent.name)
    fork = (await replica.ForkRun(run=parent.name, restore=["4_0"]))[-1].run

    assert (documents_of(parent), documents_of(fork), fork.parent) == (
        ["fleet"],
        ["cap", "fleet"],
        parent.name,
    )
    assert await replica.events(parent.name) == ledger
    for run, turns in ((parent.name, (1, 2, 3, 4)), (fork.name, (3, 4))):
        for turn in turns:
            assert [list((await replica.GetContext(run=run, turn=turn)).prompt_token_ids)] == SCRIPT.prompts[
                run, turn
            ]
    assert await replica.GetContext(run=fork.name, turn=2) == await replica.GetContext(
        run=parent.name, turn=2
    )
    assert verify_bundle(await replica.bundle(fork.name), site.keys.verifier_keys).prompts == 4
    assert await replica.problems() == []

    # The fork never searched up the canteen note itself: it inherited it.
    exposed = (await replica.ListExposures(corpus="firm", document_id="canteen")).exposures
    assert {exposure.run for exposure in exposed} == {parent.name, fork.name}
    await replica.EraseDocument(corpus="firm", document_id="canteen", reason="Asked.")
    assert (await replica.GetContext(run=fork.name)).redacted
    assert site.sql("SELECT seq FROM contents WHERE stream = %s", fork.name) == [(1,)]
    assert await replica.problems() == []


async def test_a_fork_of_a_fork_and_the_erasure_of_their_ancestor(replica):
    parent = await replica.search(policy="script")
    child = (await replica.ForkRun(run=parent.name, turn=3))[-1].run
    grandchild = (await replica.ForkRun(run=child.name, turn=4, restore=["4_0"]))[-1].run
    assert documents_of(grandchild) == ["cap", "fleet"]
    with pytest.raises(errors.InvalidArgument, match="had not been pruned before turn 2"):
        await replica.ForkRun(run=parent.name, turn=2, restore=["4_0"])
    with pytest.raises(errors.InvalidArgument, match="has 4 turns"):
        await replica.ForkRun(run=parent.name, turn=5)
    erased = (await replica.EraseRun(run=parent.name, reason="Asked.")).erasure
    assert set(erased.runs) == {parent.name, child.name, grandchild.name}
    assert await replica.problems() == []


async def test_only_randomly_sampled_judgments_enter_the_accuracy(replica):
    runs = [await replica.search(policy="script") for _ in range(3)]
    reviewer = await replica.user("reviewer", "review")
    await replica.RecordJudgment(run=runs[0].name, document_id="cap", relevant=True)
    assert not (await reviewer.GetPruneAccuracy(corpus="firm")).HasField("accuracy")

    drawn = await reviewer.SamplePrunes(corpus="firm", count=10)
    assert len(drawn.prunes) == 6
    assert drawn.prunes[0].reasoning == "The cap looks beside the point."
    for one in sorted(drawn.prunes, key=lambda one: one.chunk.id)[:4]:
        await reviewer.RecordJudgment(
            run=one.run, chunk_id=one.chunk.id, relevant=one.chunk.id == "4_0", sample=drawn.sample
        )
    with pytest.raises(errors.InvalidArgument, match="did not draw"):
        await reviewer.RecordJudgment(run=runs[0].name, chunk_id="2_0", sample=drawn.sample)

    measured = await reviewer.GetPruneAccuracy(corpus="firm")
    assert (measured.accuracy, measured.sample_size, measured.unjudged) == (0.75, 4, 2)
    assert (measured.low, measured.high) == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert len((await reviewer.SamplePrunes(corpus="firm")).prunes) == 2
    assert await replica.problems() == []


async def test_judgments_are_counted_by_the_day_in_utc_whatever_the_sessions_zone(site, replica):
    await replica.search(policy="script")
    drawn = await replica.SamplePrunes(corpus="firm", count=1)
    [one] = drawn.prunes
    await replica.RecordJudgment(run=one.run, chunk_id=one.chunk.id, sample=drawn.sample)
    on_another_day = "Etc/GMT+12" if datetime.now(UTC).hour < 12 else "Etc/GMT-14"
    async with await psycopg.AsyncConnection.connect(site.url) as connection:
        await connection.execute("SELECT set_config('timezone', %s, false)", (on_another_day,))
        days = await activity(SimpleNamespace(rows=partial(rows, connection)), None, 2)
    assert [day.judged for day in days] == [day.runs for day in days] != [0, 0]


async def test_an_impossible_time_or_page_token_is_refused(replica):
    for since in ({"seconds": 2**50}, {"seconds": 1, "nanos": -5}):
        for method in (replica.ListRuns, replica.SamplePrunes, replica.GetPruneAccuracy):
            with pytest.raises(errors.InvalidArgument, match="`since` is not a time"):
                await method(corpus="firm", since=since)
    for token in (rb'"\ud800"', b"[" * 2900, b"7"):
        with pytest.raises(errors.InvalidArgument, match="page token"):
            await replica.ListRuns(page_token=base64.urlsafe_b64encode(token))
