"""Builds the image with buildah, and searches through it. Its base is made from Debian's packages, and not pulled."""

import os
import re
import shutil
import ssl
import subprocess

import pytest

from leafscar.client import AsyncClient
from leafscar.search.models import NO_TELEMETRY
from tests.deploy.manifests import DEPLOY
from tests.servers import install
from tests.servers.processes import free_port, serving
from tests.support.pooler import pooler
from tests.support.site import ADMIN_TOKEN, FIRM

pytestmark = [
    pytest.mark.servers,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "debootstrap"))),
        reason="needs root, buildah and debootstrap",
    ),
]

_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@install.once
def debian_with_python(folder):
    included = "--include=python3,python3-venv,python-is-python3,ca-certificates"
    install.run("debootstrap", "--variant=minbase", included, "bookworm", folder / "root")
    shutil.copy(
        ssl.get_default_verify_paths().cafile or _CERTIFICATES, folder / "root" / _CERTIFICATES[1:]
    )  # For a mirror.


async def test_the_image_migrates_and_serves_as_its_own_user(site, tmp_path):
    buildah = [
        "buildah",
        f"--root={tmp_path / 'store'}",
        f"--runroot={tmp_path / 'run'}",
        "--storage-driver=overlay",
    ]

    buildah = ["unshare", "--mount", *buildah]  # So that its mounts end with it, even if it is killed.

    def ask(*arguments):
        return subprocess.check_output([*buildah, *map(str, arguments)], text=True).strip()

    [base] = set(re.findall(r"^FROM (\S+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))
    variables = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "PIP_CERT": _CERTIFICATES,
        "SSL_CERT_FILE": _CERTIFICATES,
        "HF_HUB_DISABLE_XET": "1",
    }
    ask("add", draft := ask("from", "scratch"), debian_with_python() / "root", "/")
    ask("config", *(f"--env={name}={value}" for name, value in (variables | NO_TELEMETRY).items()), draft)
    ask("commit", "--rm", draft, base)
    inside = "--isolation=chroot", "--network=host"
    ask("build", "--pull-never", *inside, "-f", DEPLOY / "Dockerfile", "-t", "leafscar:test", DEPLOY.parent)

    with pooler(site.postgres.url_for(site.name)) as url:  # The container cannot reach the server's socket.
        grpc, http = free_port(), free_port()
        settings = {"DATABASE_URL": url, "OPENSEARCH_URL": site.opensearch_url, "ADMIN_TOKEN": ADMIN_TOKEN}
        settings |= {"LISTEN": f"127.0.0.1:{grpc}", "HTTP_LISTEN": f"127.0.0.1:{http}", "METRICS_LISTEN": ""}
        run = [
            "run",
            *inside,
            *(f"--env=LEAFSCAR_{name}={value}" for name, value in settings.items()),
            ask("from", "--pull-never", "leafscar:test"),
            "--",
        ]
        assert ask(*run, "id", "-u") == "10001"
        ask(*run, "leafscar", "keys", "create", "/data/keys/keys.json")
        ask(*run, "leafscar", "migrate")
        with serving(
            [*buildah, *run, "leafscar", "serve"],
            f"http://127.0.0.1:{http}/static/console.css",
            tmp_path / "serve.log",
        ):
            async with AsyncClient(f"127.0.0.1:{grpc}", token=ADMIN_TOKEN) as client:
                await client.ingest("firm", [{"id": id_, "text": text} for id_, text in FIRM.items()])
                assert (await client.search("firm", "What caps a vessel lease?")).results[
                    0
                ].document_id == "cap"
                await client.delete_corpus("firm")
