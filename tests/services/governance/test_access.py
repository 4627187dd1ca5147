"""Nobody gets in without an identity, a role, and the right to read the document."""

import asyncio

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from leafscar import errors
from leafscar.search.runs.workers import Workers
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import options_pb2
from leafscar.v1.options_pb2 import Part
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.identity import Issuer
from tests.support.site import ADMIN_TOKEN, FIRM, METHODS, Pause, Script, documents_of, eventually

ROLES = ("search", "ingest", "review", "audit", "oversight", "records", "delegate", "admin")
# Written out here, apart from the service's own rules: a new RPC fails the test until it is listed.
ON_A_CORPUS = {
    "search": "Search RunSearch WatchRun GetRun CancelRun ForkRun OpenRun ExecuteTool CloseRun "
    "RecordAnswer RecordFeedback "
    "ListOwnRuns ListForks GetCorpus GetDocument ListDocuments FindDocuments RecordJudgment GetGlossary",
    "ingest": "GetCorpus Ingest GetDocument ListDocuments ListFingerprints FindDocuments DeleteDocuments "
    "SetGlossary GetGlossary",
    "review": "GetCorpus SamplePrunes ListSuspects GetPrune RecordJudgment GetPruneAccuracy GetActivity "
    "ListAnswersToReview GetAnswerToReview SampleAnswers ReviewAnswer ListChanges",
    "audit": "GetCorpus ListRuns DescribeRun ListEvents GetContext TraceChunk ListExposures ListVersions "
    "ListStaleAnswers ExplainMissing ListSuspects ExportRun ExportPackage ExportCertificate GetPruneAccuracy "
    "GetActivity GetDocument ListDocuments ListErasures ListHolds ListGrants "
    "ListForks FindDocuments GetPrune GetHold CountDue GetGlossary "
    "DescribeConversation ListAnswersToReview GetAnswerToReview GetBacktest ListBacktests ListChanges "
    "ExportQuestions",
    "oversight": "CreateBacktest RunBacktest ApproveBacktest",
    "records": "GetCorpus FindText EraseFound Dispose EraseDocument EraseRun PlaceHold ListHolds SetRetention "
    "ListErasures ExportCertificate RecordJudgment GetHold CountDue",
    "admin": "DeleteCorpus ReindexCorpus ReleaseHold GrantRole RevokeRole",
}
ON_EVERY_CORPUS = {
    "ingest": "CreateCorpus",
    "audit": "ListStream VerifyLedger GetLastVerification ProveInclusion ProveConsistency ListApiKeys TailLog",
    "admin": "CreateApiKey RevokeApiKey Diagnose GetHealth Rebuild Recover Archive",
}
FOR_ANYONE = {
    "WhoAmI",
    "CreateSignInLink",
    "ListCorpora",
    "ListPolicies",
    "GetVerifierKeys",
    "GetLedgerState",
}
SECRET = {"secret": {"text": "The merger with Gannet Marine is codenamed Petrel.", "readers": ["board"]}}


def allowed(role, *tables):
    held = ROLES if role == "admin" else [role, "audit"] if role == "oversight" else [role]
    return FOR_ANYONE | {method for table in tables for one in held for method in table.get(one, "").split()}


async def refusals(caller, run):
    """By RPC, how it refuses this caller. Any other error means that the caller got past the gate."""
    refused = {}
    for name in sorted(METHODS, key=lambda name: name == "DeleteCorpus"):
        fields = METHODS[name].input_type.fields_by_name
        try:
            await getattr(caller, name)(
                **{key: value for key, value in (("corpus", "firm"), ("run", run)) if key in fields}
            )
        except (errors.Unauthenticated, errors.PermissionDenied) as error:
            refused[name] = type(error)
        except errors.LeafscarError as error:
            assert error.status != "INTERNAL", name
    return refused


async def test_the_tables_above_name_every_rpc_that_is_served(replica):
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    [reply] = [
        r
        async for r in reflection_pb2_grpc.ServerReflectionStub(replica.channel).ServerReflectionInfo(
            [request]
        )
    ]
    served = {service.name for service in reply.list_services_response.service if "leafscar" in service.name}
    assert served == {method.containing_service.full_name for method in METHODS.values()}
    assert allowed("admin", ON_A_CORPUS, ON_EVERY_CORPUS) == set(METHODS)
    health = await health_pb2_grpc.HealthStub(replica.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_each_field_that_the_gate_acts_on_says_so():
    for method in METHODS.values():
        for field in method.input_type.fields:
            part = Part.Name(field.GetOptions().Extensions[options_pb2.part]).removeprefix("PART_").lower()
            if field.name in ("corpus", "run", "stream", "request_id"):
                assert part == field.name, field.full_name


@pytest.mark.parametrize("role", ROLES)
async def test_each_role_reaches_its_own_rpcs_and_no_others(replica, role):
    await replica.CreateCorpus(name="other")
    caller = await replica.user("walker", "search")
    run = (await caller.search()).name
    await replica.RevokeRole(corpus="firm", grant={"principal": "key:walker", "role": "ROLE_SEARCH"})
    for corpus, tables in (("other", []), ("firm", [ON_A_CORPUS]), ("*", [ON_A_CORPUS, ON_EVERY_CORPUS])):
        await replica.user("walker", role, corpus=corpus)
        expected = dict.fromkeys(set(METHODS) - allowed(role, *tables), errors.PermissionDenied)
        assert await refusals(caller, run) == expected
        if role == "admin" and corpus == "firm":  # The walk has deleted the corpus.
            await replica.ingest(FIRM)
            run = (await caller.with_token(ADMIN_TOKEN).search()).name


@pytest.mark.parametrize("role", ROLES)
async def test_for_a_user_an_app_can_only_search_and_ingest_and_only_as_a_delegate(replica, role):
    app = await replica.user("app", "search", "delegate")
    run = (await app.acting_for("ada").search()).name
    for held in ("ROLE_SEARCH", "ROLE_DELEGATE"):
        await replica.RevokeRole(corpus="firm", grant={"principal": "key:app", "role": held})
    await replica.user("app", role, corpus="*")
    if role != "admin":
        assert set(await refusals(app.acting_for("ada"), run)) == set(METHODS) - FOR_ANYONE
    await replica.user("app", "delegate", corpus="*")
    usable = [one for one in ("search", "ingest") if role in (one, "admin")]
    reached = FOR_ANYONE.union(*(allowed(one, ON_A_CORPUS, ON_EVERY_CORPUS) for one in usable))
    assert set(await refusals(app.acting_for("ada"), run)) == set(METHODS) - reached


async def test_no_rpc_takes_a_missing_forged_expired_misaddressed_unsigned_or_revoked_token(site):
    with Issuer() as issuer:
        async with site.serve(oidc_issuer=issuer.url, oidc_audience=issuer.audience) as replica:
            await replica.ingest(FIRM)
            run = (await replica.search()).name
            key, revoked = await replica.CreateApiKey(name="a"), await replica.CreateApiKey(name="b")
            await replica.RevokeApiKey(id=revoked.id)
            bad = [issuer.expired(), issuer.wrong_audience(), issuer.unsigned(), issuer.symmetric()]
            for token in ("", "nonsense", key.token + "x", revoked.token, *bad):
                assert await refusals(replica.with_token(token), run) == dict.fromkeys(
                    METHODS, errors.Unauthenticated
                )

            await replica.GrantRole(corpus="firm", grant={"principal": "group:legal", "role": "ROLE_SEARCH"})
            searched = await replica.with_token(issuer.token("ada", ["legal"])).search()
            assert {event.actor_name for event in await replica.events(searched.name)} == {"oidc:ada"}
    stored = b"".join(
        data for (data,) in site.sql("SELECT record FROM events UNION ALL SELECT body FROM contents")
    )
    assert not any(secret.encode() in stored for secret in (ADMIN_TOKEN, key.token.split("_", 2)[2]))


async def test_a_private_document_is_found_by_no_tool_and_nothing_hints_at_it(replica):
    await replica.ingest({"secret": SECRET["secret"] | {"metadata": {"deal": "petrel"}}})
    insider, outsider = (
        await replica.user("in", "search", groups=["board"]),
        await replica.user("out", "search"),
    )
    uses = [
        ("search_corpus", {"query": "Petrel"}),
        ("grep_corpus", {"pattern": "Petrel"}),
        ("read_document", {"doc_id": "7"}),
    ]
    for tool, arguments in uses:
        assert "secret" in documents_of(await insider.tool(tool, **arguments))
        reply = await outsider.tool(tool, **arguments)
        assert "7_0" not in str(reply)

    private, absent = [(await outsider.tool("read_document", doc_id=id_)).text for id_ in ("7", "8")]
    assert private == absent.replace("8", "7")
    with pytest.raises(errors.NotFound):
        await outsider.GetDocument(corpus="firm", document_id="secret")
    with pytest.raises(errors.InvalidArgument, match="No document"):
        await outsider.search(
            filters=[{"field": "deal", "operator": "OPERATOR_EQUALS", "values": [{"string_value": "x"}]}]
        )
    assert len((await outsider.ListDocuments(corpus="firm")).documents) == len(FIRM)
    assert (await outsider.GetCorpus(corpus="firm")).corpus.documents == len(FIRM)


async def test_searchers_see_only_their_own_runs_and_corpora(replica):
    await replica.CreateCorpus(name="hidden")
    ada, bob = await replica.user("ada", "search"), await replica.user("bob", "search")
    run = (await ada.search()).name
    for method in ("GetRun", "WatchRun", "CancelRun", "ForkRun", "ExecuteTool", "CloseRun", "RecordJudgment"):
        with pytest.raises(errors.NotFound, match="no run"):
            await getattr(bob, method)(run=run)
    assert [corpus.name for corpus in (await bob.ListCorpora()).corpora] == ["firm"]
    for name in ("hidden", "absent"):
        with pytest.raises(errors.PermissionDenied):
            await bob.search(corpus=name)


async def test_a_caller_who_loses_a_document_gets_no_text_of_a_run_that_showed_it(site):
    pause = Pause(calls(search("more")))
    policies = {"done": Script(calls(grep("Petrel")), calls(prune("7_0")), answer())}
    async with site.serve(script=Script(calls(grep("Petrel")), pause), policies=policies) as replica:
        await replica.ingest(FIRM | SECRET)
        insider = await replica.user("in", "search", groups=["board"])
        done = await insider.search(policy="done", request_id="r", rescue=True)
        watching = asyncio.create_task(insider.search(policy="script"))
        live = await pause.run()
        assert (await (await replica.user("rev", "review")).SamplePrunes(corpus="firm")).prunes == []

        await replica.ingest({"secret": SECRET["secret"] | {"readers": ["directors"]}})
        pause.release.set()
        for attempt in (
            watching,
            insider.GetRun(run=done.name),
            insider.WatchRun(run=done.name),
            insider.ForkRun(run=done.name, restore=["7_0"]),
            insider.search(policy="done", request_id="r", rescue=True),
            replica.ForkRun(run=done.name, restore=["7_0"]),
        ):
            with pytest.raises(errors.PermissionDenied, match="may not read"):
                await attempt
        await eventually(lambda: not replica.service.parts[Workers].busy)
        assert (await replica.DescribeRun(run=live)).run.failure == common.FAILURE_ACCESS_LOST


async def test_a_document_does_not_lose_its_readers_by_omission(replica):
    await replica.ingest(SECRET)
    [outcome] = (await replica.ingest({"secret": SECRET["secret"]["text"]})).outcomes
    assert "--allow-public" in outcome.cause
    assert "secret" not in documents_of(await replica.search("Petrel"))


async def test_replacing_a_private_document_does_not_open_its_old_text(replica):
    await replica.ingest(SECRET)
    for groups in ([], ["staff"]):
        writer = await replica.user(f"writer{len(groups)}", "search", "ingest", groups=groups)
        run = (await writer.OpenRun(corpus="firm", query="q")).run.name
        await writer.ingest({"secret": {"text": "Nothing.", "readers": groups}}, allow_public=True)
        assert documents_of(await writer.tool("grep_corpus", run=run, pattern="Petrel")) == []
        await replica.ingest(SECRET)


async def test_a_corpus_auditor_reads_its_streams_and_no_others(replica):
    auditor = await replica.user("aud", "audit")
    ours = (await replica.GetCorpus(corpus="firm")).corpus.resource_name
    other = (await replica.CreateCorpus(name="other")).corpus.resource_name
    await replica.SetRetention(corpus="firm", days=30, reason="Policy.")
    [event] = (await auditor.ListStream(stream=f"{ours}/retention")).events
    assert event.retention_set.days == 30
    for stream in (other, "access"):
        with pytest.raises(errors.PermissionDenied):
            await auditor.ListStream(stream=stream)


async def test_fetching_a_document_is_recorded(site, replica):
    await (await replica.user("ada", "search")).GetDocument(corpus="firm", document_id="cap")
    reads = """SELECT caller, record #>> '{recordRead,method}' FROM audit.events, versions
               WHERE version = 4 AND document_key = record #>> '{recordRead,documentKey}'"""
    assert site.sql(reads) == [("key:ada", "GetDocument")]


async def test_a_revocation_stops_a_run_in_flight(site):
    pause = Pause(calls(search("lease")))
    async with site.serve(script=Script(pause)) as replica:
        await replica.ingest(FIRM)
        searching = asyncio.create_task((await replica.user("ada", "search")).search(policy="script"))
        run = await pause.run()
        await replica.RevokeRole(corpus="firm", grant={"principal": "key:ada", "role": "ROLE_SEARCH"})
        pause.release.set()
        with pytest.raises(errors.PermissionDenied):
            await searching
        await eventually(lambda: not replica.service.parts[Workers].busy)
        assert await replica.events(run, "tool_call_finished") == []
        access = (await replica.ListStream(stream="access")).events
        assert [event.grant_changed.granted for event in access if event.HasField("grant_changed")] == [
            True,
            False,
        ]


async def test_a_grant_needs_a_corpus_a_principal_and_a_role(replica):
    grant = {"principal": "key:ada", "role": "ROLE_ADMIN"}
    for fields in (
        {"grant": grant},
        {"corpus": "*", "grant": grant | {"principal": "ada"}},
        {"corpus": "*", "grant": grant | {"role": 0}},
    ):
        with pytest.raises(errors.InvalidArgument):
            await replica.GrantRole(**fields)
    assert (await replica.ListGrants(corpus="*")).grants == []


async def test_a_flood_of_refusals_is_counted_in_a_few_events(site):
    async with site.serve(refusal_interval_seconds=600) as replica:
        stranger = replica.with_token("nonsense")
        await asyncio.gather(*(stranger.WhoAmI() for _ in range(300)), return_exceptions=True)
    recorded = site.sql(
        "SELECT record -> 'accessRefused' -> 'refusals' FROM audit.events WHERE stream = 'access'"
    )
    assert len(recorded) <= 2
    assert sum(refusal["count"] for (entries,) in recorded for refusal in entries) == 300


async def test_one_caller_cannot_take_all_the_runs(site):
    async with site.serve(max_runs_per_caller=2) as replica:
        await replica.ingest(FIRM)
        opened = await asyncio.gather(
            *(replica.OpenRun(corpus="firm", query="q") for _ in range(5)), return_exceptions=True
        )
        assert sum(isinstance(outcome, errors.ResourceExhausted) for outcome in opened) == 3
        assert (await (await replica.user("other", "search")).search()).results
