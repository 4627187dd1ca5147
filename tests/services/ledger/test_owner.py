"""An owner who has the database and the bucket's write key, and then the key file too."""

import base64
import hashlib
import json

import pytest
from botocore.exceptions import ClientError

from leafscar import errors
from leafscar.proof.merkle import Frontier
from tests.support.cli import leafscar
from tests.support.site import FIRM, eventually


def cut_tail(site, size):
    for table in ("events", "contents"):
        site.tamper(
            f"DELETE FROM {table} WHERE (stream, seq) IN (SELECT stream, seq FROM log WHERE position >= %s)",
            size,
        )
    site.tamper("DELETE FROM log WHERE position >= %s", size)
    site.sql("DELETE FROM tree WHERE (index + 1) << level > %s", size)


def backdate(site, run):
    """With every hash and MAC made again."""
    head = b""
    for seq, record in site.sql("SELECT seq, record FROM events WHERE stream = %s ORDER BY seq", run):
        fields = json.loads(record) | {
            "time": "2020-01-01T00:00:00Z",
            "previous": base64.b64encode(head).decode(),
        }
        head = hashlib.sha256(b"\0" + (record := json.dumps(fields).encode())).digest()
        at = "WHERE (stream, seq) = (%s, %s)"
        site.tamper(f"UPDATE events SET record = %s, mac = %s {at}", record, site.keys.mac(1, head), run, seq)
        site.tamper(f"UPDATE log SET hash = %s {at}", head, run, seq)
    edge = Frontier()
    for (leaf,) in site.sql("SELECT hash FROM log ORDER BY position"):
        for level, index, digest in edge.append(leaf):
            site.sql("UPDATE tree SET hash = %s WHERE (level, index) = (%s, %s)", digest, level, index)


async def test_a_cut_tail_is_caught_behind_delete_markers(site, bucket):
    async with site.serve(**bucket.settings()) as replica:
        await replica.ingest(FIRM)
        kept = int((await replica.ProveConsistency()).checkpoint.split()[1])
        await replica.search()
    cut_tail(site, kept)
    later = [key for key in bucket.listed("ledger/log-1/") if int(key[-17:-5]) > kept]
    version = bucket.s3.head_object(Bucket=bucket.name, Key=later[0])["VersionId"]
    with pytest.raises(ClientError, match="WORM"):
        bucket.s3.delete_object(Bucket=bucket.name, Key=later[0], VersionId=version)
    for key in later:
        bucket.write(key, b"Nothing to see.")
        bucket.hide(key)
    assert int(bucket.listed("ledger/log-1/")[-1][-17:-5]) == kept

    async with site.serve(**bucket.settings()) as replica:
        with pytest.raises(errors.FailedPrecondition, match="halted"):
            await replica.search()
        verified = await leafscar(replica, "audit", "verify", status=1)
    assert f"but the log has {kept}: the rest were removed" in verified.out
    assert "delete marker" in verified.out


async def test_all_that_is_published_is_read_behind_delete_markers(site, bucket):
    async with site.serve(**bucket.settings()) as replica:
        await replica.ingest(FIRM)
        before = (await replica.VerifyLedger())[-1].summary
    for key in bucket.listed():
        bucket.hide(key)
    async with site.serve(**bucket.settings()) as replica:
        hidden, last = await replica.VerifyLedger()
    assert "delete marker" in hidden.warning.message
    assert (last.summary.ok, last.summary.oldest_checkpoint_size) == (True, 0)
    assert last.summary.checkpoints > before.checkpoints


async def test_history_rewritten_with_the_key_file_is_caught_by_the_watcher_and_the_stamps(
    site, bucket, authority, tmp_path
):
    key, state = ("--key", site.keys.signer.verifier_key), tmp_path / "watched.note"
    strictly = *key, "--stamp-root", authority.root, "--stamped-within", "1h"
    true, late, unstamped, spliced = (tmp_path / name for name in ("true", "late", "unstamped", "spliced"))
    async with site.serve(**bucket.settings(), **authority.settings()) as replica:
        await replica.ingest(FIRM)
        await leafscar(replica, "audit", "watch", state, *key)
        run = (await replica.search()).name
        assert "which extend" in (await leafscar(replica, "audit", "watch", state, *key)).out
        await eventually(lambda: bucket.listed("ledger/stamps-1/"))
        true.write_bytes(b"\n".join(await replica.bundle(run)))
    assert "existed no later than" in (await leafscar(None, "verify", true, *strictly)).out
    remembered = state.read_text()

    backdate(site, run)
    async with site.serve(**bucket.settings()) as replica:
        assert any("history was rewritten" in problem.message for problem in await replica.problems())
    # So the owner gives the service a prefix with no past, where nothing on the inside can tell.
    async with site.serve(**bucket.settings("afresh")) as replica:
        await replica.Rebuild()
        assert await replica.problems() == []
        unstamped.write_bytes(b"\n".join(await replica.bundle(run)))
        caught = await leafscar(replica, "audit", "watch", state, *key, status=3)
    async with site.serve(**bucket.settings("afresh"), **authority.settings()) as replica:
        late.write_bytes(b"\n".join(await replica.bundle(run)))

    [evidence] = [json.loads(path.read_text()) for path in tmp_path.glob("watched.note.evidence-*")]
    assert (evidence["before"], state.read_text()) == (remembered, remembered)
    assert (remembered in caught.out, evidence["now"].strip() in caught.out) == (True, True)
    assert "History has changed" in caught.err

    header, rest = unstamped.read_bytes().split(b"\n", 1)
    stamps = {"stamps": json.loads(true.read_bytes().splitlines()[0])["stamps"]}
    spliced.write_bytes(json.dumps(json.loads(header) | stamps).encode() + b"\n" + rest)
    await leafscar(None, "verify", late, *key)  # The signature alone does not tell.
    for forged, cause in (
        (late, "not within 1:00:00"),
        (unstamped, "No time stamp"),
        (spliced, "another history"),
    ):
        assert cause in (await leafscar(None, "verify", forged, *strictly, status=1)).err


async def test_the_watcher_catches_a_log_that_shrank_and_refuses_what_is_not_its_own(site, tmp_path):
    watch = "audit", "watch", tmp_path / "state", "--key", site.keys.signer.verifier_key
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        await replica.search()
        [first] = (await leafscar(replica, *watch, "--json")).lines
        (tmp_path / "notes.txt").write_text("Mine.")
        refused = await leafscar(replica, "audit", "watch", tmp_path / "notes.txt", *watch[3:], status=1)
        assert ("holds no checkpoint" in refused.err, (tmp_path / "notes.txt").read_text()) == (True, "Mine.")
    cut_tail(site, 8)
    async with site.serve(checkpoint_dir=tmp_path / "afresh") as replica:
        [evidence] = (await leafscar(replica, *watch, "--json", "--every", "1s", status=3)).lines
        assert f"had {first['size']} events" in evidence["cause"]
        site.keys.rotate()
        assert "not signed by a key that you gave" in (await leafscar(replica, *watch, status=1)).err
