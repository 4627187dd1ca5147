"""Those who keep proof outside the database: a real S3 server, and `openssl ts` behind HTTP."""

import secrets
import subprocess
from contextlib import contextmanager

import boto3
from aiohttp import web

from tests.servers import install, processes

AWS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_TSA = """
[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = tsa.crt
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


@contextmanager
def minio(folder):
    """Gives its URL."""
    address = f"127.0.0.1:{processes.free_port()}"
    command = [install.tool("minio"), "server", folder / "data", "--certs-dir", folder / "certs"]
    command += ["--address", address, "--quiet"]
    variables = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    variables |= {
        "MINIO_ROOT_USER": AWS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": AWS["AWS_SECRET_ACCESS_KEY"],
    }
    with processes.serving(
        command, f"http://{address}/minio/health/cluster", folder / "minio.log", **variables
    ):
        yield f"http://{address}"


class Bucket:
    """A new one, as whoever has its write key sees it."""

    def __init__(self, endpoint, mode="COMPLIANCE", lock=True):
        self.endpoint, self.name = endpoint, f"proof-{secrets.token_hex(6)}"
        self.s3 = boto3.Session().client("s3", endpoint_url=endpoint)
        self.s3.create_bucket(Bucket=self.name, ObjectLockEnabledForBucket=lock)
        if lock and mode:
            rule = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": mode, "Days": 1}}}
            self.s3.put_object_lock_configuration(Bucket=self.name, ObjectLockConfiguration=rule)

    def settings(self, prefix="ledger", **others):
        where = {"checkpoint_url": f"s3://{self.name}/{prefix}", "s3_endpoint_url": self.endpoint}
        return where | {"checkpoint_dir": None} | others

    def listed(self, prefix="ledger/"):
        """What a plain listing shows."""
        return [
            each["Key"]
            for each in self.s3.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", ())
        ]

    def read(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def write(self, key, data):
        self.s3.put_object(Bucket=self.name, Key=key, Body=data, ChecksumAlgorithm="SHA256")

    def hide(self, key):
        assert self.s3.delete_object(Bucket=self.name, Key=key)["DeleteMarker"]


class Authority:
    """It has a root of its own, and serves within `async with`."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.root, self.asked, self.is_away = folder, folder / "ca.crt", 0, False
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        self.openssl(f"{new} -keyout ca.key -out ca.crt -subj /CN=ca")
        self.openssl(
            f"{new} -keyout tsa.key -out tsa.crt -subj /CN=tsa -CA ca.crt -CAkey ca.key "
            "-addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=critical,CA:FALSE"
        )
        (folder / "serial").write_text("01\n")
        (folder / "tsa.cnf").write_text(_TSA)

    def openssl(self, arguments):
        command = ["openssl", *arguments.split()]
        return subprocess.run(command, cwd=self.folder, capture_output=True, check=True).stdout

    def settings(self, seconds=0.1):
        return {"stamp_url": self.url, "stamp_root_file": self.root, "stamp_seconds": seconds}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/", self._reply)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _reply(self, request):
        if self.is_away or request.content_type != "application/timestamp-query":
            return web.Response(status=503)
        self.asked += 1
        query = await request.read()
        (self.folder / "query.tsq").write_bytes(query)
        reply = self.openssl("ts -reply -config tsa.cnf -queryfile query.tsq")
        return web.Response(body=reply, content_type="application/timestamp-reply")
