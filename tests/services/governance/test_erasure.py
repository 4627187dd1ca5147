"""Erasure leaves no trace of the text, and leaves the history whole."""

import asyncio
import json

import pytest
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.harness import tokens
from leafscar.record.bundle import verify_bundle
from leafscar.search.runs.workers import Workers
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import service_facts_pb2 as facts
from tests.services.search.test_durability import CountedTools
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.postgres_relay import Cut, postgres_relay
from tests.support.site import FIRM, Pause, Script, eventually

PHRASE = "Zyxwvut"
QUOTING = (
    calls(grep("chaired")),
    calls(search(f"quetzal {PHRASE}"), prune("6_0"), thought=f"She kept {PHRASE}."),
    answer("6_0", "1_0", thought=f"{PHRASE} it is."),
)
UNAWARE = Script(calls(grep("TL-204")), answer("4_0"))
ERASE = {"corpus": "firm", "document_id": "chair", "reason": "The data subject asked."}


def places_holding(site, phrase=PHRASE, version=6):
    """Every table and index that holds the phrase: as text, in bytes, or spelled in token ids."""
    places = set()
    with site.session() as sql:
        for (table,) in sql(
            "SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables WHERE schemaname = ANY (%s)",
            ["public", "vectors"],
        ):
            for cell in (cell for row in sql(f"SELECT * FROM {table}") for cell in row):
                text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
                if phrase.lower() in text.lower():
                    places.add(table)
                if "rawTokenIds" in text and phrase in tokens.decode(json.loads(text)["rawTokenIds"]):
                    places.add("token ids")
        for (table,) in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'vectors'"):
            if sql(f'SELECT 1 FROM vectors."{table}" WHERE version = %s', version):
                places.add("vectors")
        [(corpus,)] = sql("SELECT substr(id, 9) FROM corpora")
    with OpenSearch(site.opensearch_url) as opensearch:
        if opensearch.count(index=f"leafscar-{corpus}-*", body={"query": {"match": {"text.plain": phrase}}})[
            "count"
        ]:
            places.add("opensearch")
    if any(phrase in path.read_text() for path in site.checkpoints.rglob("*.*")):
        places.add("checkpoints")
    return places


async def test_an_erased_phrase_is_nowhere_and_stays_nowhere(site):
    in_flight = Pause(QUOTING[2])
    policies = {"unaware": UNAWARE, "in-flight": Script(*QUOTING[:2], in_flight)}
    async with site.serve(script=Script(*QUOTING), policies=policies) as replica:
        await replica.ingest(FIRM)
        saw, unaware = await replica.search(policy="script"), await replica.search(policy="unaware")
        fused = await replica.search(policy="script", rollouts=2)
        described = {"text": f"{PHRASE} flew off.", "title": PHRASE, "metadata": {"pet": PHRASE}}
        await replica.ingest({"chair": described})
        flying = asyncio.create_task(replica.search(policy="in-flight"))
        flying_name = await in_flight.run()
        first_prompt = await replica.GetContext(run=saw.name, turn=1)
        everywhere = {"public.contents", "public.passages", "public.chunks", "public.versions"}
        assert places_holding(site) == everywhere | {"token ids", "opensearch", "vectors"}

        preview = (await replica.EraseDocument(**ERASE, preview=True)).erasure
        assert (preview.versions, set(preview.runs)) == (
            2,
            {saw.name, flying_name, fused.name, *fused.rollouts},
        )
        assert places_holding(site)
        assert (await replica.EraseDocument(**ERASE)).erasure.runs == preview.runs
        in_flight.release.set()
        with pytest.raises(errors.RunFailed, match="has been erased"):
            await flying
        await eventually(lambda: not replica.service.parts[Workers].busy)
        assert places_holding(site) == set()
        assert (await replica.GetRun(run=flying_name)).run.failure == common.FAILURE_ERASED

        await replica.Rebuild()
        [outcome] = (await replica.ingest({"chair": FIRM["chair"]})).outcomes
        assert (outcome.ingested, "--allow-erased" in outcome.cause) == (facts.INGESTED_ERASED, True)
        assert places_holding(site) == set()
        assert await replica.problems() == []

        for turn in (1, 2):
            context = await replica.GetContext(run=unaware.name, turn=turn)
            assert ([list(context.prompt_token_ids)], context.redacted) == (
                UNAWARE.prompts[unaware.name, turn],
                False,
            )
        assert await replica.GetContext(run=saw.name, turn=1) == first_prompt
        last = await replica.GetContext(run=saw.name, turn=3)
        assert (last.redacted, "[erased]" in last.prompt_text) == (True, True)
        assert [result.erased for result in (await replica.GetRun(run=saw.name)).run.results] == [True, False]
        exposed = (await replica.ListExposures(corpus="firm", document_id="chair")).exposures
        assert {exposure.run for exposure in exposed} == set(preview.runs)
        assert verify_bundle(await replica.bundle(saw.name), site.keys.verifier_keys).erasures
        with pytest.raises(errors.Erased):
            await replica.ForkRun(run=saw.name, turn=2)


async def test_a_document_that_is_erased_after_it_was_fetched_is_never_shown(site):
    fetched, erased = asyncio.Event(), asyncio.Event()

    class SlowToReturn(CountedTools):
        async def fetch(self, run, calls, clearance):
            found = await super().fetch(run, calls, clearance)
            fetched.set()
            await erased.wait()
            return found

    tools = SlowToReturn()
    async with site.serve(
        script=Script(calls(search("committee chair")), answer("6_0", "1_0")), tools=tools
    ) as replica:
        tools.using(replica)
        await replica.ingest(FIRM)
        searching = asyncio.create_task(replica.search(policy="script"))
        await fetched.wait()
        assert (await replica.EraseDocument(**ERASE)).erasure.runs == []
        erased.set()
        assert [result.document_id for result in (await searching).results] == ["purchase"]
        assert await replica.problems() == []


async def test_an_erasure_that_breaks_off_leaves_all_and_one_that_commits_is_finished_unaided(site, nowhere):
    async def break_off(_):
        raise Cut

    async def the_text_is_removed(_):
        relay.intercept["COMMIT"] = break_off

    async with (
        postgres_relay(site.usual["erasure_database_url"]) as relay,
        site.serve(script=Script(*QUOTING), erasure_database_url=relay.url) as replica,
    ):
        await replica.ingest(FIRM)
        await replica.search(policy="script")
        before = places_holding(site)
        relay.intercept["DELETE FROM passages"] = the_text_is_removed
        with pytest.raises(errors.Unavailable):
            await replica.EraseDocument(**ERASE)
        assert (places_holding(site), await replica.problems()) == (before, [])
    async with site.serve(opensearch_url=nowhere) as replica:
        with pytest.raises(errors.Unavailable, match="will follow"):
            await replica.EraseDocument(**ERASE)
    assert places_holding(site) == {"opensearch"}
    async with site.serve():
        await eventually(lambda: not places_holding(site))


async def test_an_admin_alone_can_let_an_erased_document_back_in(replica):
    await replica.EraseDocument(**ERASE)
    with pytest.raises(errors.PermissionDenied):
        await (await replica.user("loader", "ingest")).ingest({"chair": "A new text."}, allow_erased=True)
    assert (await replica.ingest({"chair": "A new text."}, allow_erased=True)).outcomes[
        0
    ].ingested == facts.INGESTED_ADDED
    assert (await replica.ingest({"chair": "A newer text."})).outcomes[0].ingested == facts.INGESTED_UPDATED
    assert await replica.problems() == []


async def test_erasing_a_run_takes_its_query_too_and_leaves_the_documents(site, replica):
    run = await replica.search("Who is Qwertyuiop?", rollouts=2)
    erased = (await replica.EraseRun(run=run.name, reason="It names a patient.")).erasure
    assert set(erased.runs) == {run.name, *run.rollouts}
    assert places_holding(site, "Qwertyuiop") == {"vectors"}  # Those of the document, which stays.
    assert (await replica.GetContext(run=run.rollouts[0], turn=2)).redacted
    assert await replica.problems() == []


async def test_erasure_names_a_deleted_corpus_of_the_same_name_that_holds_the_document(replica):
    deleted = (await replica.GetCorpus(corpus="firm")).corpus.resource_name
    await replica.DeleteCorpus(corpus="firm")
    await replica.ingest(FIRM)
    assert (await replica.EraseDocument(**ERASE)).erasure.also_in == [deleted]
    assert (await replica.EraseDocument(**ERASE | {"corpus": deleted})).erasure.also_in == []
    assert await replica.problems() == []


async def test_an_erased_call_is_not_run_again(replica):
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    call = {"run": run, "call_id": "1", "tool": "grep_corpus", "arguments": {"pattern": "quetzal"}}
    await replica.ExecuteTool(**call)
    await replica.EraseDocument(**ERASE)
    with pytest.raises(errors.Erased, match="not run again"):
        await replica.ExecuteTool(**call)
    assert len(await replica.events(run, "tool_call_started")) == 1


@pytest.mark.parametrize("subject", ["corpus", "document", "run"])
async def test_a_hold_blocks_erasure_until_it_is_released_and_all_is_on_record(site, replica, subject):
    run = await replica.search()
    held = {"corpus": {}, "document": {"document_id": "chair"}, "run": {"held_run": run.name}}[subject]
    hold = (await replica.PlaceHold(corpus="firm", reason="A court order.", **held)).hold_id
    assert [(h.id, h.reason) for h in (await replica.ListHolds(corpus="firm")).holds] == [
        (hold, "A court order.")
    ]
    assert hold in (await replica.EraseDocument(**ERASE, preview=True)).erasure.blocked_by
    with pytest.raises(errors.ErasureBlocked, match=hold):
        await replica.EraseDocument(**ERASE)
    assert "public.passages" in places_holding(site)

    await replica.ReleaseHold(corpus="firm", hold_id=hold, reason="Settled.")
    await replica.EraseDocument(**ERASE)
    assert site.sql("SELECT fact, caller FROM audit.events WHERE stream LIKE '%/retention' ORDER BY seq") == [
        ("holdPlaced", "admin"),
        ("erasureRefused", "admin"),
        ("holdReleased", "admin"),
    ]


async def test_the_retention_period_blocks_erasure(replica):
    run = await replica.search()
    await replica.SetRetention(corpus="firm", days=30, reason="Policy.")
    for attempt in (replica.EraseDocument(**ERASE), replica.EraseRun(run=run.name, reason="Asked.")):
        with pytest.raises(errors.ErasureBlocked, match="retention period"):
            await attempt


async def test_erasure_needs_a_reason_a_known_document_and_its_own_database_role(site, replica):
    with pytest.raises(errors.InvalidArgument, match="reason"):
        await replica.EraseDocument(corpus="firm", document_id="chair")
    with pytest.raises(errors.NotFound):
        await replica.EraseDocument(**ERASE | {"document_id": "chiar"})
    async with site.serve(erasure_database_url=None) as unprivileged:
        with pytest.raises(errors.FailedPrecondition, match="LEAFSCAR_ERASURE_DATABASE_URL"):
            await unprivileged.EraseDocument(**ERASE)


async def test_erased_text_that_is_put_back_is_found(site, replica):
    run = await replica.search()
    [saved] = site.sql("SELECT * FROM contents WHERE (stream, seq) = (%s, 3)", run.name)
    await replica.EraseDocument(**ERASE)
    site.sql("INSERT INTO contents VALUES (%s, %s, %s, %s)", *saved)
    assert [(p.seq, p.message) for p in await replica.problems()] == [
        (3, "its content was erased, and is back")
    ]
