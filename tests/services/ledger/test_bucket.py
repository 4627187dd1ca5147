"""Checkpoints in S3: the lock, an outage, and the move from a folder."""

import shutil

import pytest

from leafscar import errors
from leafscar.ledger.checkpoints import Checkpointer, Published
from leafscar.ledger.checkpoints.bucket import Bucket as BucketStore
from leafscar.migrations import migrate
from leafscar.operations.checkpoints import probes
from leafscar.operations.health.model_checks import CheckFailed
from leafscar.record.bundle import verify_bundle
from tests.release.test_releases import RELEASES, restored  # noqa: F401
from tests.servers.processes import fetch, free_port
from tests.support.cli import leafscar, variables_of
from tests.support.custodians import Bucket
from tests.support.relays import relay
from tests.support.site import FIRM, eventually


async def probe(site, **settings):
    [check] = [chain["bucket"] for chain in probes(site.settings(**settings)) if "bucket" in chain]
    return await check()


async def test_doctor_says_whether_the_bucket_really_is_locked(site, s3_url, bucket, monkeypatch):
    assert "compliance mode" in await probe(site, **bucket.settings())
    assert "compliance mode" in await probe(
        site, **Bucket(s3_url, mode=None).settings(checkpoint_lock_days=2)
    )
    for other, cause in [
        ({"lock": False}, "not locked"),
        ({"mode": None}, "not locked"),
        ({"mode": "GOVERNANCE"}, "governance"),
    ]:
        with pytest.raises(CheckFailed) as ailing:
            await probe(site, **Bucket(s3_url, **other).settings())
        assert cause in ailing.value.detail
    with pytest.raises(errors.Unavailable, match="NoSuchBucket"):
        await probe(site, **bucket.settings(checkpoint_url="s3://absent"))
    with pytest.raises(errors.Unavailable, match="has Object Lock"):
        await probe(site, **Bucket(s3_url, lock=False).settings(checkpoint_lock_days=1))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(errors.Unavailable, match="AWS_SECRET_ACCESS_KEY"):
        await probe(site, **bucket.settings())


def test_the_newest_checkpoint_is_found_over_shards_and_epochs(site, bucket, tmp_path):
    store = BucketStore(f"s3://{bucket.name}", bucket.endpoint)
    for folder, other in ((tmp_path, None), (None, store)):
        writer, reader = (Published(folder, site.keys, other) for _ in range(2))
        assert reader.latest() is None
        for epoch, size in [(1, 0), (1, 9_999), (1, 10_000), (1, 250_000), (2, 7), (10, 3)]:
            signed = writer.sign(epoch, size, bytes(32))
            writer.sign(epoch, size, b"1" * 32)  # The first stays.
            assert reader.latest() == Published(folder, site.keys, other).latest() == signed
        assert reader.newest_sizes() == {1: 250_000, 2: 7, 10: 3}
        sizes = [reader.signed(file).checkpoint.size for file in reader.notes_backwards(1)]
        assert sizes == [250_000, 10_000, 9_999, 0]


async def test_while_the_store_is_away_searches_go_on_and_an_alert_fires(site, bucket):
    metrics = f"127.0.0.1:{free_port()}"

    def gauge_is(value):
        return lambda: any(
            line.startswith("leafscar_checkpoint_store_away") and float(line.split()[-1]) == value
            for line in fetch(f"http://{metrics}/metrics").splitlines()
        )

    async with relay(bucket.endpoint) as way:
        settings = bucket.settings(s3_endpoint_url=way.url, checkpoint_seconds=0.2)
        async with site.serve(**settings, metrics_listen=metrics) as first:
            await first.ingest(FIRM)
            await eventually(gauge_is(0))
            way.cut(True)
            await eventually(gauge_is(1))
            async with site.serve(**settings) as second:
                run = await first.search()
                hold = await first.PlaceHold(corpus="firm", reason="Inquiry.")
                with pytest.raises(errors.Unavailable):  # It cannot tell that its database is no old backup.
                    await second.search()
                assert any("does not answer" in check.detail for check in (await second.GetHealth()).checks)
                with pytest.raises(errors.Unavailable, match="does not answer"):
                    await first.VerifyLedger()
                way.cut(False)
                site.keys.rotate()
                await eventually(gauge_is(0))
                await eventually(lambda: second.service.parts[Checkpointer].has_checked)
                assert (await second.search()).results == run.results
                assert verify_bundle(await second.bundle(run.name), site.keys.verifier_keys).run == run.name
                assert await first.warnings() == []
    assert any(hold.hold_id.encode() in bucket.read(key) for key in bucket.listed("ledger/rules/"))
    assert not site.checkpoints.exists()


@RELEASES
async def test_a_released_deployment_moves_from_its_folder_with_its_history_whole(
    release,
    restored,  # noqa: F811
    bucket,
    nowhere,
):
    migrate(restored.url)
    both = bucket.settings(checkpoint_dir=restored.checkpoints, model_url=nowhere)
    variables = variables_of(restored.settings(**both))
    async with restored.serve(model_url=nowhere) as old, restored.serve(**both) as new:
        for replica in (old, new, old):
            await replica.search()
            assert await replica.warnings() == []
    with pytest.raises(CheckFailed) as ailing:
        await probe(restored, **both)
    assert "checkpoints copy" in ailing.value.remedy
    assert "Copied 0" not in (await leafscar(None, "checkpoints", "copy", **variables)).out
    assert "compliance mode" in await probe(restored, **both)

    names = {str(path.relative_to(restored.checkpoints)) for path in restored.checkpoints.rglob("*.*")}
    assert names <= {key.removeprefix("ledger/") for key in bucket.listed()}
    shutil.rmtree(restored.checkpoints)
    async with restored.serve(**bucket.settings(model_url=nowhere)) as replica:
        summary = (await replica.VerifyLedger())[-1].summary
        assert (summary.ok, summary.warnings, summary.oldest_checkpoint_size) == (True, 0, 0)
        assert summary.checkpoints > sum(name.startswith("log-") for name in names)
    lines = (restored.key_file.parent / "bundle.jsonl").read_bytes().split(b"\n")
    assert verify_bundle(lines, restored.keys.verifier_keys).prompts


async def test_a_file_that_cannot_be_deleted_and_is_not_ours_is_left_behind_by_a_copy(site, bucket):
    async with site.serve(**bucket.settings()) as replica:
        await replica.ingest(FIRM)
    bucket.write("ledger/log-1/000009/000000099999.note", b"Junk.")
    async with site.serve(**bucket.settings()) as replica:
        assert any("cannot be trusted" in problem.message for problem in await replica.problems())
    variables = variables_of(site.settings(**bucket.settings("clean")))
    copied = await leafscar(None, "checkpoints", "copy", f"s3://{bucket.name}/ledger", status=1, **variables)
    assert "000000099999.note was left behind" in copied.err
    async with site.serve(**bucket.settings("clean")) as replica:
        assert await replica.warnings() == []
        assert (await replica.search()).results
