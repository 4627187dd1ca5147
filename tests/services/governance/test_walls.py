"""Readers may name a person, and `denied` wins over any reader."""

import pytest

from leafscar import errors
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.audit_pb2 import MISSING_NOT_PERMITTED
from tests.support.site import documents_of

DEAL = {"text": "The bid for Tern Leasing is 40 million."}


async def found(caller):
    """By every tool."""
    searched = set(documents_of(await caller.search("bid for Tern Leasing")))
    grepped = set(documents_of(await caller.tool("grep_corpus", pattern="bid for")))
    listed = {each.id for each in (await caller.ListDocuments(corpus="firm")).documents}
    assert len({"deal" in each for each in (searched, grepped, listed)}) == 1
    return "deal" in searched


async def app(replica, **grant):
    await replica.GrantRole(corpus="firm", grant={"principal": "key:app", "role": "ROLE_DELEGATE", **grant})
    return await replica.user("app", "search")


@pytest.mark.parametrize(
    ("grant", "opens"),
    [
        ({}, False),
        ({"groups": ["user:omar"]}, False),
        ({"groups": ["user:ines"]}, True),
        ({"groups": ["user:*"]}, True),
        ({"any_group": True}, True),
    ],
)
async def test_a_name_opens_a_document_only_if_the_app_may_vouch_for_it(replica, grant, opens):
    await replica.ingest({"deal": DEAL | {"readers": ["user:ines"]}})
    portal = await app(replica, **grant)
    assert await found(portal.acting_for("ines")) == opens
    assert not await found(portal.acting_for("Ines")) and not await found(portal)


@pytest.mark.parametrize(
    "denied",
    [
        "user:omar",
        "user:OMAR",
        "omar",
        "oidc:omar",
        "user: Omar",
        "user:omar\u200b",
        "group:Interns",
        "interns",
    ],
)
async def test_a_wall_wins_however_it_is_spelled(replica, denied):
    await replica.ingest({"deal": DEAL | {"readers": ["legal", "user:Omar"], "denied": [denied]}})
    portal = await app(replica, any_group=True)
    omar = portal.acting_for("Omar", "legal", "interns")
    assert not await found(omar)
    assert await found(portal.acting_for("ines", "legal"))
    with pytest.raises(errors.NotFound):
        await omar.GetDocument(corpus="firm", document_id="deal")
    run = await omar.search("bid for Tern Leasing")
    assert (await replica.ExplainMissing(run=run.name, document_id="deal")).reason == MISSING_NOT_PERMITTED


@pytest.mark.parametrize(
    "denied", ["user:pat user:omar", "user:pat|user:omar", "interns and user:omar", "omar\t1"]
)
async def test_a_wall_that_would_match_nobody_is_refused(replica, denied):
    [outcome] = (await replica.ingest({"deal": DEAL | {"denied": [denied]}})).outcomes
    assert outcome.ingested == facts.INGESTED_INVALID and "its denied" in outcome.cause


async def test_an_old_version_tells_its_own_wall_from_a_later_one(replica):
    await replica.ingest({"deal": DEAL})
    await replica.ingest({"deal": DEAL | {"denied": ["user:omar"]}})
    versions = (await replica.ListVersions(corpus="firm", document_id="deal")).versions
    assert sorted((each.version, each.own_denied, each.denied) for each in versions)[0][1:] == ([], ["omar"])


async def test_a_new_wall_closes_old_versions_and_runs_to_all_but_oversight(replica):
    await replica.ingest({"deal": DEAL})
    auditor = await replica.user("auditor", "audit", "search")
    overseer = await replica.user("overseer", "oversight", groups=["interns"])
    run = await auditor.search("bid for Tern Leasing")
    await replica.ingest({"deal": DEAL | {"denied": ["user:key:auditor", "interns"]}})
    with pytest.raises(errors.PermissionDenied):
        await auditor.GetRun(run=run.name)
    assert b"40 million" not in b"".join(await auditor.bundle(run.name))
    assert "deal" not in documents_of(await auditor.search("bid for Tern Leasing", as_of=run.create_time))
    assert b"40 million" in b"".join(await overseer.bundle(run.name))
    assert await replica.problems() == []


async def test_a_run_does_not_record_its_users_name(replica, site):
    await replica.ingest({"deal": DEAL | {"denied": ["interns"]}})
    await (await app(replica, any_group=True)).acting_for("Qwertz").search("bid")
    assert [
        stream[:6]
        for (stream,) in site.sql("SELECT stream FROM contents WHERE position('wertz' IN body) > 0")
    ] == ["users/"]


async def test_a_user_cannot_replace_or_delete_what_is_denied_them(replica):
    await replica.ingest({"deal": DEAL | {"denied": ["user:omar"]}})
    await replica.user("app", "ingest")
    omar = (await app(replica)).acting_for("omar")
    with pytest.raises(errors.PermissionDenied):
        await omar.ingest({"deal": DEAL}, allow_public=True)
    with pytest.raises(errors.NotFound):
        await omar.DeleteDocuments(corpus="firm", document_ids=["deal"])


def file(name, folder="deals", **fields):
    return {
        name: DEAL
        | fields
        | {"origin": {"folder": folder, "file": f"{folder}/{name}", **fields.get("origin", {})}}
    }


@pytest.mark.parametrize(
    ("deleted", "again"),
    [
        (False, file("deal")),
        (False, file("deal", denied=["user:ines"])),
        (True, file("deal", denied=["user:ines"])),
        (False, file("renamed")),
        (False, {"copy/deal": file("deal", "elsewhere")["deal"]}),
        (False, file("new", "deals/sub", text="Another.", origin={"folders": ["deals/sub", "deals"]})),
    ],
)
async def test_no_wall_is_lowered_by_forgetting_it(replica, deleted, again):
    await replica.ingest(file("deal", denied=["user:omar"]))
    if deleted:
        await replica.DeleteDocuments(corpus="firm", document_ids=["deal"])
    [outcome] = (await replica.ingest(again)).outcomes
    assert outcome.ingested == facts.INGESTED_RESTRICTED and "lower the wall" in outcome.cause
    [outcome] = (await replica.ingest(again, allow_public=True)).outcomes
    assert outcome.ingested in (facts.INGESTED_ADDED, facts.INGESTED_UPDATED)


async def test_a_row_that_says_so_lowers_the_wall_or_opens_the_file_with_a_note(replica):
    await replica.ingest(file("deal", readers=["legal"], denied=["user:omar"]))
    [outcome] = (
        await replica.ingest(file("deal", origin={"names_denied": True, "names_readers": True}))
    ).outcomes
    assert outcome.ingested == facts.INGESTED_UPDATED
    assert "loses its readers" in outcome.notice and "no longer" in outcome.notice
