"""Behind an app's one key, documents, runs and request ids follow the person."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from leafscar import errors
from leafscar.client import AsyncClient, Client
from leafscar.search.runs.workers import Workers
from leafscar.v1 import common_pb2 as common
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.identity import Issuer
from tests.support.site import FIRM, METHODS, Pause, Replica, Script, documents_of, eventually

SECRET = {"secret": {"text": "The merger with Gannet Marine is codenamed Petrel.", "readers": ["board"]}}


@pytest.fixture
async def app(replica):
    """It may do anything, and is itself on the board."""
    await replica.ingest(SECRET)
    return await replica.user("app", "admin", groups=["board"])


async def test_no_rpc_gives_one_user_the_run_of_another_or_of_the_app(app):
    runs = [(await who.search()).name for who in (app.acting_for("ada"), app)]
    on_a_run = [name for name, method in METHODS.items() if "run" in method.input_type.fields_by_name]
    for run in runs:
        for name in on_a_run:
            for stranger in ("bob", "someone new each time " + name):
                with pytest.raises((errors.NotFound, errors.PermissionDenied), match=r"no run|only search"):
                    await getattr(app.acting_for(stranger), name)(run=run)
    with pytest.raises(errors.NotFound):
        await app.GetRun(run=runs[0])
    assert (await app.acting_for("ada").GetRun(run=runs[0])).run.user == "ada"


async def test_only_the_users_groups_decide_which_documents_exist(app):
    insider, outsider = app.acting_for("ada", "board"), app.acting_for("bob", "staff")
    assert "secret" in documents_of(await insider.search("Petrel"))
    assert "secret" not in documents_of(await outsider.search("Petrel"))
    assert documents_of(await outsider.tool("grep_corpus", pattern="Petrel")) == []
    assert documents_of(await outsider.tool("read_document", doc_id="7")) == []
    assert len((await outsider.ListDocuments(corpus="firm")).documents) == len(FIRM)
    assert (await outsider.GetCorpus(corpus="firm")).corpus.documents == len(FIRM)
    assert [corpus.documents for corpus in (await outsider.ListCorpora()).corpora] == [len(FIRM)]
    with pytest.raises(errors.NotFound):
        await outsider.GetDocument(corpus="firm", document_id="secret")
    with pytest.raises(errors.NotFound):
        await outsider.DeleteDocuments(corpus="firm", document_ids=["secret"])
    with pytest.raises(errors.PermissionDenied, match="may not read"):
        await outsider.ingest({"secret": {"text": "Mine now.", "readers": ["staff"]}})
    assert (await insider.GetDocument(corpus="firm", document_id="secret")).document.version == 7


async def test_a_users_groups_give_no_role(replica):
    await replica.GrantRole(corpus="firm", grant={"principal": "group:legal", "role": "ROLE_SEARCH"})
    await replica.GrantRole(
        corpus="firm", grant={"principal": "key:app", "role": "ROLE_DELEGATE", "any_group": True}
    )
    app = await replica.user("app")
    with pytest.raises(errors.PermissionDenied, match="search role"):
        await app.acting_for("ada", "legal").search()
    by_its_group = await replica.user("other", "delegate", groups=["legal"])
    assert (await by_its_group.acting_for("ada").search(policy="builtin")).results


async def test_a_grant_can_limit_the_groups_that_an_app_vouches_for(replica):
    app = await replica.user("app", "search")
    grant = {"principal": "key:app", "role": "ROLE_DELEGATE", "groups": ["staff"]}
    await replica.GrantRole(corpus="firm", grant=grant)
    assert (await app.acting_for("ada", "staff").search()).results
    with pytest.raises(errors.PermissionDenied, match="vouch for the group 'board'"):
        await app.acting_for("ada", "staff", "board").search()
    assert [list(each.groups) for each in (await replica.ListGrants(corpus="firm")).grants] == [[], ["staff"]]


async def test_request_ids_belong_to_the_pair_and_the_cap_to_the_app(site):
    async with site.serve(max_runs_per_caller=2) as one, site.serve() as two:
        await one.ingest(FIRM)
        app = await one.user("app", "search", "delegate")
        twins = [each.with_token(app.token).acting_for("Inès, O'Neil") for each in (one, two)]
        first, again = await asyncio.gather(*(twin.search(request_id="r") for twin in twins))
        other = await app.acting_for("bob").search(request_id="r")
        assert first.name == again.name != other.name
        assert (first.user, first.caller) == ("Inès, O'Neil", "key:app")
        for user in ("a", "b"):
            await app.acting_for(user).OpenRun(corpus="firm", query="q")
        with pytest.raises(errors.ResourceExhausted):
            await app.acting_for("c").OpenRun(corpus="firm", query="q")
    assert not any(b"O'Neil" in record for (record,) in site.sql("SELECT record FROM events"))


async def test_a_token_with_act_says_the_same(site):
    with Issuer() as issuer:
        async with site.serve(oidc_issuer=issuer.url, oidc_audience=issuer.audience) as replica:
            await replica.ingest(FIRM | SECRET)
            acting = replica.with_token(issuer.token("ada", ["board", "staff"], act={"sub": "portal"}))
            for principal in ("oidc:portal", "oidc:ada"):
                await replica.GrantRole(corpus="firm", grant={"principal": principal, "role": "ROLE_SEARCH"})
            with pytest.raises(errors.PermissionDenied, match="oidc:portal needs the delegate role"):
                await acting.search()
            grant = {"principal": "oidc:portal", "role": "ROLE_DELEGATE"}
            await replica.GrantRole(corpus="firm", grant=grant)
            assert "secret" not in documents_of(await acting.search("Petrel"))
            await replica.GrantRole(corpus="firm", grant=grant | {"any_group": True})
            run = await acting.search("Petrel")
            assert (run.caller, run.user, documents_of(run)[0]) == ("oidc:portal", "ada", "secret")

            await replica.GrantRole(corpus="firm", grant=grant | {"groups": ["staff"]})
            assert "secret" not in documents_of(await acting.search("Petrel"))
            with pytest.raises(errors.InvalidArgument, match="act"):
                await acting.acting_for("bob").search()
            with pytest.raises(errors.Unauthenticated, match="act"):
                await replica.with_token(issuer.token("ada", act="portal")).search()
            await replica.with_token(issuer.token("ada")).search()
            assert len((await replica.ListRuns(selector={"users": ["ada"]})).runs) == 4
            assert (
                len((await replica.ListRuns(selector={"users": ["ada"], "caller": "oidc:portal"})).runs) == 3
            )


@pytest.mark.parametrize(
    "metadata",
    [
        [("leafscar-user", "")],
        [("leafscar-user", "a%00b")],
        [("leafscar-user", "%ff")],
        [("leafscar-user", "a" * 256)],
        [("leafscar-user", "a"), ("leafscar-user", "b")],
        [("leafscar-user", "a"), ("leafscar-user-groups", "x,,y")],
        [("leafscar-user", "a"), ("leafscar-user-groups", ",".join("g" * 2001))],
        [("leafscar-user-groups", "board")],
    ],
)
async def test_a_user_who_is_named_badly_is_refused_and_never_taken_for_the_app(shared_replica, metadata):
    with pytest.raises(errors.InvalidArgument):
        await Replica(shared_replica.service, shared_replica.channel, metadata=metadata).search()


async def test_losing_the_delegate_role_stops_a_run_in_flight(site):
    pause = Pause(calls(search("lease")))
    async with site.serve(script=Script(pause)) as replica:
        await replica.ingest(FIRM)
        app = await replica.user("app", "search", "delegate")
        searching = asyncio.create_task(app.acting_for("ada").search(policy="script"))
        run = await pause.run()
        await replica.RevokeRole(corpus="firm", grant={"principal": "key:app", "role": "ROLE_DELEGATE"})
        pause.release.set()
        with pytest.raises(errors.PermissionDenied):
            await searching
        await eventually(lambda: not replica.service.parts[Workers].busy)
        assert (await replica.DescribeRun(run=run)).run.failure == common.FAILURE_ACCESS_LOST


async def test_forks_and_rollouts_keep_the_user_the_labels_and_the_time(site):
    async with site.serve(
        script=Script(calls(grep("TL-204")), calls(prune("4_0")), answer("4_0"))
    ) as replica:
        await replica.ingest(FIRM)
        ada, about = replica.acting_for("ada"), {"labels": {"matter": "17"}, "purpose": "Advice"}
        run = await ada.search(policy="script", as_of=datetime.now(UTC), **about)
        await replica.ingest({"cap": "Withdrawn."})
        await ada.ForkRun(run=run.name, turn=1)
        await ada.search(rollouts=2, **about)
        listed = await replica.listed()
        assert {(each.user, each.labels["matter"], each.purpose) for each in listed} == {
            ("ada", "17", "Advice")
        }
        assert [each.chunks_seen for each in listed if each.HasField("as_of")] == [1, 1]
        assert (len(listed), listed, await replica.problems()) == (5, await replica.described(), [])


async def test_as_of_searches_the_past_under_todays_permissions_and_erasures(replica):
    then = datetime.now(UTC)
    await replica.ingest(
        {"cap": "Policy TL-204 caps any single vessel lease at €20 million.", "new": "A vessel lease."}
    )
    await replica.DeleteDocuments(corpus="firm", document_ids=["fleet"])
    await replica.ingest({"purchase": {"text": "Sealed.", "readers": ["board"]}})
    await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    for _ in range(2):
        past = await replica.search(as_of=then)
        assert set(documents_of(past)) == {"cap", "fleet", "canteen", "parking"}
        assert "€12 million" in past.results[0].text
        await replica.ReindexCorpus(corpus="firm", chunk_tokens=100, analyzer="standard")
    assert "fleet" not in documents_of(await replica.search(as_of=datetime.now(UTC)))
    for days, cause in ((-1, "did not exist then"), (3, "future")):
        with pytest.raises(errors.InvalidArgument, match=cause):
            await replica.search(as_of=then + timedelta(days))


async def test_both_clients_act_for_a_user_on_the_one_connection(app):
    def blocking():
        with Client(app.address, token=app.token) as client:
            with client.on_behalf_of("ada", groups="board") as ada:
                run = ada.search(
                    "firm", "Petrel", policy="single-pass", labels={"matter": "17"}, purpose="Advice"
                )
            return run, client.search("firm", "lease", policy="single-pass")

    run, own = await asyncio.to_thread(blocking)
    assert (run.user, run.purpose, documents_of(run)[0], own.user) == ("ada", "Advice", "secret", "")
    async with AsyncClient(app.address, token=app.token) as client:
        opened = await client.on_behalf_of("bob").open_run("firm", "q", as_of=datetime.now(UTC).date())
        assert not (await opened.grep("Petrel")).result.shown
        with pytest.raises(errors.InvalidArgument, match="empty"):
            client.on_behalf_of(" ")
        with pytest.raises(errors.InvalidArgument, match="time zone"):
            await client.search("firm", "q", as_of=datetime.now())
