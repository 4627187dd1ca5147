"""Time stamps from a real `openssl ts`, in bundles, packages and certificates."""

import json
import random
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest

from leafscar import errors
from leafscar.operations.checkpoints import probes
from leafscar.proof.stamps import roots_in
from leafscar.record.bundle import verify_bundle
from leafscar.record.certificate import verify_certificates
from leafscar.record.package import verify_package
from leafscar.record.stamps import Dating
from tests.release.test_format_page import roots_of
from tests.support.cli import leafscar
from tests.support.custodians import Authority
from tests.support.site import FIRM, Site, eventually


def strictly(authority):
    return Dating(roots_in(authority.root.read_bytes(), "the root"), timedelta(hours=1))


def stamped_sizes(bundle):
    return [int(stamp["checkpoint"].split()[1]) for stamp in json.loads(bundle[0]).get("stamps", ())]


async def stamped(site, replica):
    """The size of a checkpoint of all so far, once it has its stamp."""
    size = int((await replica.ProveConsistency()).checkpoint.split()[1])
    await eventually(lambda: list(site.checkpoints.glob(f"stamps-*/*/{size:012}-*")))
    return size


async def test_files_carry_the_earliest_stamps_that_cover_them(site, authority, tmp_path):
    async with site.serve(**authority.settings(), checkpoint_seconds=600) as replica:
        await replica.ingest(FIRM)
        await stamped(site, replica)
        run = (await replica.search()).name
        first = await stamped(site, replica)
        site.keys.rotate()
        await replica.search()
        await stamped(site, replica)
        await replica.RecordAnswer(run=run, text="Twelve million.")
        answered = await stamped(site, replica)
        await replica.ingest(FIRM, corpus="other")
        await replica.search(corpus="other")
        erasure = (await replica.EraseDocument(corpus="other", document_id="cap", reason="Asked.")).erasure
        certificate = b"".join(
            p.data for p in await replica.ExportCertificate(corpus="other", erasure_id=erasure.id)
        )
        bundle, package = await replica.bundle(run), await replica.package(only_returned=True)

    newest_key, dating = site.keys.verifier_keys[-1:], strictly(authority)
    assert stamped_sizes(bundle) == [first, answered]
    by = verify_bundle(bundle, newest_key, dating=dating).dated.existed_by
    assert abs(by - datetime.now(UTC)) < timedelta(minutes=5)
    assert verify_package(package, newest_key, dating).dated.existed_by >= by
    assert verify_certificates(certificate.splitlines(), newest_key, dating)[0].dated.existed_by >= by

    (file := tmp_path / "package.zip").write_bytes(package.getvalue())
    command = "verify", file, "--key", *newest_key
    assert "Give --stamp-root" in (await leafscar(None, *command)).out
    assert "needs --stamp-root" in (await leafscar(None, *command, "--stamped-within", "1h", status=1)).err
    assert (await leafscar(None, *command, "--stamp-root", authority.root, "--json")).lines[0]["stampTime"]
    other = Authority(tmp_path / "other").root
    assert "against that root" in (await leafscar(None, *command, "--stamp-root", other, status=1)).err


async def test_the_format_page_is_enough_to_check_a_stamp_and_no_damaged_one_passes(site, authority):
    async with site.serve(**authority.settings()) as replica:
        await replica.ingest(FIRM)
        run = (await replica.search()).name
        await stamped(site, replica)
        await replica.search()
        first, *rest = await replica.bundle(run)
    header = json.loads(first)
    [stamp] = header["stamps"]
    (authority.folder / "message").write_text(stamp["checkpoint"])
    (authority.folder / "reply").write_bytes(reply := b64decode(stamp["reply"]))
    assert b"OK" in authority.openssl("ts -verify -data message -in reply -CAfile ca.crt")
    (_, old, old_root), (_, new, new_root) = (each["checkpoint"].split("\n")[:3] for each in (stamp, header))
    found = roots_of(int(old), int(new), stamp["proof"], b64decode(old_root))
    assert found == (b64decode(old_root), b64decode(new_root))

    def time_of(damaged):
        stamp["reply"] = b64encode(damaged).decode()
        try:
            lines = [json.dumps(header).encode(), *rest]
            return verify_bundle(lines, site.keys.verifier_keys, dating=strictly(authority)).dated.existed_by
        except errors.LeafscarError:
            return None

    dice, true = random.Random(18), time_of(reply)
    flips = [(dice.randrange(len(reply)), 1 << dice.randrange(8)) for _ in range(300)]
    times = {time_of(reply[:at] + bytes([reply[at] ^ bit]) + reply[at + 1 :]) for at, bit in flips}
    assert true and {None} <= times <= {None, true}  # No signature covers a few of its bytes.


async def test_replicas_share_an_interval_and_go_on_without_the_authority(site, authority):
    settings = authority.settings(seconds=600)
    async with site.serve(**settings) as first:
        await first.ingest(FIRM)
        await first.ProveConsistency()
    async with site.serve(**settings) as first:
        await eventually(lambda: list(site.checkpoints.glob("stamps-1/*/*.json")))
        run = (await first.search()).name
        async with site.serve(**settings) as second:
            await second.search()
            assert authority.asked == 1
            authority.is_away = True
            assert stamped_sizes(await second.bundle(run)) == []
            assert any("HTTP 503" in check.detail for check in (await second.GetHealth()).checks)
            authority.is_away = False
            assert stamped_sizes(await first.bundle(run)) == stamped_sizes(await second.bundle(run)) != []


async def test_doctor_refuses_an_authority_under_another_root(site, authority, tmp_path):
    async def probe(**changed):
        return await probes(site.settings(**authority.settings() | changed))[-1]["time stamps"]()

    assert "answers" in await probe()
    with pytest.raises(errors.FailedPrecondition, match="STAMP_ROOT_FILE"):
        await probe(stamp_root_file=Authority(tmp_path / "other").root)
    with pytest.raises(errors.InvalidArgument, match="no certificate"):
        await probe(stamp_root_file=site.key_file)


async def test_a_run_that_survives_a_restore_keeps_its_first_stamp(site, authority, tmp_path):
    async with site.serve(**authority.settings(), checkpoint_seconds=600) as replica:
        await replica.ingest(FIRM)
        kept = (await replica.search()).name
        size = await stamped(site, replica)
    with Site(site.postgres, site.opensearch_url, site.embedder, tmp_path, template=site.name) as backup:
        async with site.serve(**authority.settings()) as replica:
            for _ in range(3):
                await replica.search()
            await stamped(site, replica)
        async with backup.serve(**authority.settings()) as replica:
            await replica.Recover(reason="The disk failed.")
            new = (await replica.search()).name
            bundles = [await replica.bundle(run) for run in (kept, new)]
    assert stamped_sizes(bundles[0]) == [size]
    for bundle in bundles:
        assert verify_bundle(bundle, site.keys.verifier_keys, dating=strictly(authority)).dated.existed_by
