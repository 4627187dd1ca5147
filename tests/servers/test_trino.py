"""The archive in a locked bucket, read by a real Trino with the statements of docs/archive.md."""

import asyncio
import re
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from tests.servers import processes
from tests.support import custodians
from tests.support.completions import answer, calls, prune, search
from tests.support.site import FIRM, Script, eventually

pytestmark = pytest.mark.servers

PAGE = (Path(__file__).parents[2] / "docs/archive.md").read_text()
[TABLES] = (block for block in re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL) if "hive." in block)
[QUERIES] = (
    block for block in re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL) if block.startswith("-- Which")
)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    for name, value in custodians.AWS.items():
        monkeypatch.setenv(name, value)
    with custodians.minio(tmp_path) as url:
        yield custodians.Bucket(url, mode=None)


def ask_trino(folder, bucket, version):
    key, secret = (custodians.AWS[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    with processes.trino(folder, bucket.endpoint, key, secret) as query:
        for statement in TABLES.replace("acme-archive/leafscar", f"{bucket.name}/ledger").split(";")[:-1]:
            query(statement)
        return [query(each) for each in QUERIES.replace("4711", str(version)).split(";")[:-1]]


async def test_trino_says_which_runs_were_shown_a_version_as_the_service_does(site, bucket, tmp_path):
    where = {
        "archive_url": f"s3://{bucket.name}/ledger",
        "s3_endpoint_url": bucket.endpoint,
        "archive_lock_days": 1,
    }
    script = Script(calls(search("vessel lease")), calls(prune("4_0")), answer("2_0"))
    async with site.serve(script=script, purge_seconds=0, **where) as replica:
        await replica.ingest(FIRM)
        for policy in ("script", "builtin", "single-pass"):
            last = await replica.search("What caps a lease?", policy)
            assert (await replica.archive()).runs == 1
        exposures = (await replica.ListExposures(corpus="firm", document_id="cap")).exposures
        shown, *others = await asyncio.to_thread(ask_trino, tmp_path / "trino", bucket, 4)
        assert {(run, pruned, returned) for run, *_, pruned, returned in shown} == {
            (each.run, each.pruned, each.returned) for each in exposures
        }
        assert len(shown) == 3 and all(others)

        def versions(table):
            return bucket.s3.list_object_versions(Bucket=bucket.name, Prefix=f"ledger/{table}/")["Versions"]

        record, texts = versions("events")[0], {each["VersionId"] for each in versions("contents")}
        with pytest.raises(ClientError, match="WORM"):
            bucket.s3.delete_object(Bucket=bucket.name, Key=record["Key"], VersionId=record["VersionId"])
        await replica.EraseRun(run=last.name, reason="A request.")
        await eventually(lambda: site.sql("SELECT FROM purged"))
        left = {each["VersionId"] for each in versions("contents")}
        assert (len(left), len(left - texts), await replica.problems()) == (3, 1, [])

        bucket.hide(record["Key"])
        assert any("hides" in each.message for each in await replica.problems())
