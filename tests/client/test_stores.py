"""A folder is synced from real MinIO and real Samba, with a manifest."""

import hashlib
import secrets

import boto3
import pytest

from leafscar.errors import InvalidArgument
from leafscar.readers import read_paths
from tests.client.readers.files import pdf
from tests.support import custodians
from tests.support.cli import PROCESS, leafscar
from tests.support.shares import LOGIN, needs_samba, samba

LEASE = pdf(["A cover page.", "The rent is 40 pounds a week."])
FILES = {
    "smith/lease #2.pdf": LEASE,
    "smith/Kündigung.txt": b"Notice was given in May.",
    "rota.txt": b"The rota changes on Mondays.",
    "files.csv": "path,readers,denied,matter\nsmith/lease #2.pdf,legal;user:ines,user:omar,17\n"
    "smith/Kündigung.txt,legal,,17\nrota.txt,public,,\n".encode(),
}


async def sync(admin, url, status=0, **variables):
    line = "ingest", "firm", url, "--manifest", variables.pop("manifest", f"{url}/files.csv"), "--sync"
    return await leafscar(admin.replica, *line, status=status, program=PROCESS, **variables)


async def check_ingested(admin, url):
    held = {
        each.id: (each.readers, each.denied, dict(each.metadata)) for each in await admin.documents("firm")
    }
    assert held == {
        "smith/lease #2.pdf": (["legal", "user:ines"], ["user:omar"], {"format": "pdf", "matter": "17"}),
        "smith/Kündigung.txt": (["legal"], [], {"format": "text", "matter": "17"}),
        "rota.txt": ([], [], {"format": "text"}),
    }
    source = (
        (await admin.on_behalf_of("ines").search("firm", "weekly rent", policy="single-pass"))
        .results[0]
        .source
    )
    assert (source.sha256, source.size) == (hashlib.sha256(LEASE).hexdigest(), len(LEASE))
    assert source.url == f"{url}/smith/lease%20%232.pdf" and source.modify_time.seconds


async def test_a_bucket_is_synced_and_nothing_is_deleted_while_it_is_away(admin, tmp_path):
    manifest, name = tmp_path / "files.csv", f"files-{secrets.token_hex(4)}"
    manifest.write_bytes(FILES["files.csv"])
    with custodians.minio(tmp_path) as endpoint:
        aws, url = (
            custodians.AWS | {"AWS_ENDPOINT_URL": endpoint, "AWS_MAX_ATTEMPTS": "1"},
            f"s3://{name}/a b",
        )
        keys = {
            "aws_access_key_id": aws["AWS_ACCESS_KEY_ID"],
            "aws_secret_access_key": aws["AWS_SECRET_ACCESS_KEY"],
        }
        s3 = boto3.Session(**keys, region_name="us-east-1").client("s3", endpoint_url=endpoint)
        s3.create_bucket(Bucket=name)
        for key, body in {"a b/": b"", "a bc.txt": b"Beside it."}.items():
            s3.put_object(Bucket=name, Key=key, Body=body)
        for key, body in FILES.items():
            s3.put_object(Bucket=name, Key=f"a b/{key}", Body=body)

        assert (await sync(admin, url, **aws)).out == "firm: 3 added.\n"
        await check_ingested(admin, url.replace(" ", "%20"))
        assert (await sync(admin, f"{url}/", **aws, manifest=manifest)).out == "firm: 3 unchanged.\n"

        s3.put_object(Bucket=name, Key="a b/rota.txt", Body=b"The rota changes on Fridays.")
        s3.delete_object(Bucket=name, Key="a b/smith/Kündigung.txt")
        done = await sync(admin, url, **aws)
        assert done.out == "firm: 1 updated, 1 unchanged, 1 deleted.\n" and "match no file: 1" in done.err

        for wrong in ({"AWS_SECRET_ACCESS_KEY": "wrong"}, {"AWS_ACCESS_KEY_ID": "", "HOME": tmp_path}):
            assert "Nothing was deleted" in (await sync(admin, url, 1, **aws | wrong, manifest=manifest)).err
        assert "No such file" in (await sync(admin, f"{url}x", 1, **aws, manifest=manifest)).err
        alone = await leafscar(
            admin.replica, "ingest", "other", f"s3://{name}/a bc.txt", program=PROCESS, **aws
        )
        assert alone.out == "other: 1 added.\n"
    assert "Nothing was deleted" in (await sync(admin, url, 1, **aws, manifest=manifest)).err
    assert len(await admin.documents("firm")) == 2


@needs_samba
async def test_a_share_is_synced_and_nothing_is_deleted_while_it_is_away(admin, tmp_path):
    (folder := tmp_path / "share" / "matters" / "smith").mkdir(parents=True)
    for name, body in FILES.items():
        (folder.parent / name).write_bytes(body)
    with samba(tmp_path / "samba", tmp_path / "share") as share:
        url = f"{share}/matters"
        with_login = url.replace("//", "//{FSSPEC_SMB_USERNAME}:{FSSPEC_SMB_PASSWORD}@".format(**LOGIN))
        assert (await sync(admin, with_login)).out == "firm: 3 added.\n"
        await check_ingested(admin, url)
        assert (await sync(admin, url, **LOGIN)).out == "firm: 3 unchanged.\n"
        (folder / "Kündigung.txt").unlink()
        assert (await sync(admin, url, **LOGIN)).out == "firm: 2 unchanged, 1 deleted.\n"
        wrong = await sync(admin, with_login.replace("@", "x@"), 1, manifest=folder.parent / "files.csv")
        assert "Nothing was deleted" in wrong.err and LOGIN["FSSPEC_SMB_PASSWORD"] not in wrong.err
    away = await sync(admin, url, 1, **LOGIN, manifest=folder.parent / "files.csv")
    assert "Nothing was deleted" in away.err and len(await admin.documents("firm")) == 2


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://example.com/a.pdf", "cannot come from https"),
        ("smb://me:se/cret@host/share", "FSSPEC_SMB_PASSWORD"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_before_any_connection(url, cause):
    with pytest.raises(InvalidArgument, match=cause) as refused:
        read_paths(url)
    assert "cret" not in str(refused.value)
