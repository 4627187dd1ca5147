"""What stands after a restore, and what `recover` says is lost."""

from base64 import b64decode
from contextlib import contextmanager

import pytest
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.operations.repairs.rebuild import Rebuilder
from tests.services.governance.test_erasure import ERASE, PHRASE
from tests.support.site import FIRM, Site

ADA = {"corpus": "firm", "grant": {"principal": "key:ada", "role": "ROLE_SEARCH"}}


@contextmanager
def backup_of(site):
    with Site(
        site.postgres, site.opensearch_url, site.embedder, site.key_file.parent, template=site.name
    ) as copy:
        yield copy


async def recover(replica):
    changes = (await replica.Recover(reason="The disk failed.")).changes
    assert await replica.problems() == []
    return [" ".join(each.description for each in changes if each.restored == done) for done in (True, False)]


async def holds(replica, corpus="firm"):
    return {hold.id: hold for hold in (await replica.ListHolds(corpus=corpus)).holds}


async def is_held(replica, run):
    return bool((await replica.EraseRun(run=run.name, preview=True)).erasure.blocked_by)


async def test_holds_retention_revocations_and_erasures_stand(site, bucket):
    where = bucket.settings()
    async with site.serve(**where) as replica:
        await replica.ingest(FIRM)
        await replica.ingest(FIRM, corpus="other")
        ada, bob = [(await replica.user(name, "search")).token for name in ("ada", "bob")]
        hers, his = [await replica.acting_for(user).search(top_k=1) for user in ("Qwertz", "Azerty")]
        released = (await replica.PlaceHold(corpus="firm", reason="Old.")).hold_id
    with backup_of(site) as backup:
        site.keys.rotate()
        async with site.serve(**where) as first, site.serve(**where) as second:
            await first.ReleaseHold(corpus="firm", hold_id=released, reason="Closed.")
            await first.EraseDocument(**ERASE)
            on_her = (
                await first.PlaceHold(corpus="firm", runs={"users": ["Qwertz"]}, reason="Re Dvorak.")
            ).hold_id
            brief = (
                await first.PlaceHold(corpus="firm", runs={"users": ["Azerty"]}, reason="Brief.")
            ).hold_id
            await second.ReleaseHold(corpus="firm", hold_id=brief, reason="Closed.")
            await second.ingest({"late": "A dirigible lease."})
            on_late = (await second.PlaceHold(corpus="firm", document_id="late", reason="Late.")).hold_id
            await second.SetRetention(corpus="other", days=30, reason="Policy.")
            await second.RevokeRole(**ADA)
            await first.RevokeApiKey(id=bob.split("_")[1])
            await first.user("cy", "audit")
            await first.ingest(FIRM, corpus="new")
            await first.PlaceHold(corpus="new", reason="New.")
        lost_index = site.index_of("new")

        async with backup.serve(**where) as first, backup.serve(**where) as second:
            restored, lost = await recover(first)
            await second.service.parts[Checkpointer].checkpoint()
            standing = await holds(second)
            assert (standing.keys(), standing[on_her].runs.users) == ({on_her, on_late}, ["Qwertz"])
            assert standing[on_her].reason.startswith("Re Dvorak.")
            assert [await is_held(second, run) for run in (hers, his)] == [True, False]
            assert (await second.ListHolds(corpus="other")).retention_days == 30
            with pytest.raises(errors.PermissionDenied):
                await second.with_token(ada).search()
            with pytest.raises(errors.Unauthenticated):
                await second.with_token(bob).search()
            with pytest.raises(errors.LeafscarError, match=r"(?i)erased|no document"):
                await second.GetDocument(corpus="firm", document_id="chair")
            await second.ingest({"late": "A dirigible lease."})
            with pytest.raises(errors.ErasureBlocked, match=on_late):
                await second.EraseDocument(corpus="firm", document_id="late", reason="Asked.")
    with OpenSearch(site.opensearch_url) as opensearch:
        assert not opensearch.indices.exists(index=lost_index)
    assert all(each in restored for each in (on_her, released, "30 days", "key:ada", "of bob"))
    assert all(each in lost for each in ("key:cy", "for cy"))
    assert all(each in restored for each in ("corpus new was created", "in new was placed"))

    published = b"".join(map(bucket.read, bucket.listed()))
    pieces = [b64decode(piece.partition(b"\\")[0]) for piece in published.split(b'content\\": \\"')[1:]]
    for text in ("Qwertz", "Azerty", "Dvorak", "key:ada", "firm", PHRASE):
        assert pieces and not any(text.encode() in each for each in (published, *pieces))


async def test_a_revocation_is_made_again_once_and_a_delegate_gains_no_group(site):
    def delegate(*groups):
        return {
            "corpus": "firm",
            "grant": {"principal": "key:app", "role": "ROLE_DELEGATE", "groups": groups},
        }

    async def grants(replica):
        return {
            each.principal: list(each.groups) for each in (await replica.ListGrants(corpus="firm")).grants
        }

    async with site.serve() as replica:
        await replica.ingest(FIRM)
        await replica.GrantRole(**ADA)
        await replica.GrantRole(**delegate("legal", "board"))
    with backup_of(site) as older:
        async with site.serve() as replica:
            await replica.RevokeRole(**ADA)
            await replica.GrantRole(**delegate("legal", "sales"))
        async with older.serve() as replica:
            await recover(replica)
            assert await grants(replica) == {"key:app": ["legal"]}
            await replica.GrantRole(**ADA)
        with backup_of(older) as newer:
            async with older.serve() as replica:
                await replica.search()
            async with newer.serve() as replica:
                assert await recover(replica) == ["", ""]
                assert await grants(replica) == {"key:app": ["legal"], "key:ada": []}


async def test_a_recovery_that_breaks_off_is_run_again_and_ends_every_sign_in(site, monkeypatch):
    async with site.serve(http_listen="127.0.0.1:0") as replica:
        await replica.ingest(FIRM)
        await replica.CreateSignInLink()
    with backup_of(site) as backup:
        async with site.serve() as replica:
            gone = (await replica.PlaceHold(corpus="firm", runs={"users": [PHRASE]}, reason="First.")).hold_id
            await replica.ReleaseHold(corpus="firm", hold_id=gone, reason="Closed.")
            await replica.EraseFound(text=PHRASE, reason="Asked.")
            hold = (
                await replica.PlaceHold(corpus="firm", runs={"labels": {"a": "b"}}, reason="Second.")
            ).hold_id

        async def fail(_):
            raise errors.Unavailable("OpenSearch is away.")

        async with backup.serve() as replica:
            with monkeypatch.context() as patched, pytest.raises(errors.Unavailable):
                patched.setattr(Rebuilder, "rebuild", fail)
                await replica.Recover(reason="The disk failed.")
            assert hold in (await recover(replica))[0]
            assert {id_: dict(each.runs.labels) for id_, each in (await holds(replica)).items()} == {
                hold: {"a": "b"}
            }
            assert backup.sql("TABLE sessions") == []


async def test_a_rule_that_was_moved_or_forged_stops_the_recovery(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    with backup_of(site) as backup:
        async with site.serve() as replica:
            await replica.SetRetention(corpus="firm", days=1, reason="Short.")
            short = max(site.checkpoints.glob("rules/*/*"))
            await replica.SetRetention(corpus="firm", days=900, reason="Long.")
        short.with_name("999999999999-0.json").write_bytes(short.read_bytes())
        async with backup.serve() as replica:
            with pytest.raises(errors.LedgerBroken, match="999999999999-0"):
                await replica.Recover(reason="The disk failed.")


async def test_an_erasure_that_is_repeated_keeps_its_reason_and_its_author(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        officer = await replica.user("officer", "records")
        await officer.WhoAmI()
    with backup_of(site) as backup:
        async with site.serve() as replica:
            await replica.with_token(officer.token).EraseDocument(
                corpus="firm", document_id="chair", reason="Request 17."
            )
            [first] = (await replica.ListErasures(corpus="firm")).erasures
        assert not any(b"Request 17" in file.read_bytes() for file in site.checkpoints.rglob("*.json"))
        async with backup.serve() as replica:
            await recover(replica)
            [again] = (await replica.ListErasures(corpus="firm")).erasures
    when = f"{first.create_time.ToDatetime():%Y-%m-%d %H:%M:%SZ}"
    assert again.reason == f"Request 17. (Applied again after a restore; first on {when}, by key:officer.)"
