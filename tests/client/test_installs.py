"""`leafscar-client`, built and installed as a user would, in environments that hold nothing else."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from leafscar.distribution import version
from tests.support.cli import leafscar

pytestmark = pytest.mark.installs

ROOT = Path(__file__).parents[2]
APP = """
from leafscar.client import Client
from leafscar.errors import NotFound

with Client() as client:
    client.ingest("notes", [{"id": "lease", "text": "The lease ends in March 2031."}])
    print(client.search("notes", "When does the lease end?").results[0].document_id)
    try:
        client.get_corpus("absent")
    except NotFound:
        print("not found")
"""


def run(*command, cwd=None):
    variables = os.environ | {"PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Install:
    def __init__(self, folder, requirement):
        venv.create(folder, symlinks=True)
        self.python, self.script = folder / "bin" / "python", folder / "bin" / "leafscar"
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "install", "--no-compile", requirement)
        self.packages = {each["name"].lower() for each in json.loads(run(*pip, "list", "--format=json"))}

    async def leafscar(self, replica, *arguments, **options):
        return await leafscar(replica, *arguments, program=[self.script], **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed, so that a git URL gives the code under test."""
    copy = tmp_path_factory.mktemp("repository")
    for root in ("proto", "harness", "record", "client", "services"):
        shutil.copytree(ROOT / root, copy / root, ignore=shutil.ignore_patterns("__pycache__", "dist"))
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], ["commit", "--message=All"]):
        run(*git, *command, cwd=copy)
    return copy


def build(repository, folder, *options):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, *options, repository / "client")
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the sdist."""
    return build(repository, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, repository, wheel):
    git = f"git+file://localhost{repository}#subdirectory=client"  # An older pip wants a host.
    return git if request.param == "git" else wheel.as_uri()


@pytest.fixture(scope="module")
def bare(source, tmp_path_factory):
    return Install(tmp_path_factory.mktemp("bare"), f"leafscar-client @ {source}")


@pytest.fixture(scope="module")
def cli(source, tmp_path_factory):
    return Install(tmp_path_factory.mktemp("cli"), f"leafscar-client[cli] @ {source}")


def test_the_wheel_holds_four_roots_however_it_is_built(repository, wheel, tmp_path):
    expected = {
        path.relative_to(repository / root).as_posix()
        for root in ("proto", "harness", "record", "client")
        for path in (repository / root / "leafscar").rglob("*")
        if path.is_file()
    }
    for built in (wheel, build(repository, tmp_path, "--wheel")):
        with zipfile.ZipFile(built) as files:
            assert {name for name in files.namelist() if ".dist-info/" not in name} == expected


async def test_the_bare_client_is_small_and_ingests_and_searches(bare, replica):
    assert len(bare.packages) <= 8, bare.packages
    assert (await leafscar(replica, "-I", "-c", APP, program=[bare.python])).out == "lease\nnot found\n"


async def test_the_bare_script_gives_its_version_and_asks_for_the_extra(bare):
    assert (await bare.leafscar(None, "--version")).out == f"leafscar {version()}\n"
    assert "`cli` extra" in (await bare.leafscar(None, "corpus", "list", status=1)).err


async def test_the_command_line_exports_and_verifies_with_no_driver_or_runtime(cli, replica, tmp_path):
    assert not cli.packages & {"psycopg", "sqlalchemy", "onnxruntime"}
    [found] = (await cli.leafscar(replica, "search", "firm", "cap", "--json")).lines
    [key] = (await replica.GetVerifierKeys()).verifier_keys
    bundle, page = tmp_path / "run.jsonl", tmp_path / "run.html"
    await cli.leafscar(replica, "audit", "export", found["name"], "--everything-read", "-o", bundle)
    [verdict] = (await cli.leafscar(None, "verify", bundle, "--key", key, "--json")).lines
    assert verdict["ok"]
    assert int(verdict["prompts"]) > 0
    await cli.leafscar(replica, "audit", "report", found["name"], "-o", page)
    assert found["name"] in page.read_text()


async def test_the_command_line_operates_a_service_by_its_address(cli, replica):
    checks = (await cli.leafscar(replica, "doctor", "--json", status=1)).lines  # Here, fsync is off.
    assert "opensearch" in {check["name"] for check in checks}
    assert (await cli.leafscar(replica, "rebuild")).out.startswith("Rebuilt from")


async def test_what_needs_the_service_names_the_full_package(cli):
    for command in ("serve", "migrate", "doctor", "demo", "up", "down", "status", "keys show keys.json"):
        assert "full `leafscar` package" in (await cli.leafscar(None, *command.split(), status=1)).err


async def test_a_missing_extra_is_named_and_no_file_is_blamed(cli, replica, tmp_path):
    assert "`mcp` extra" in (await cli.leafscar(replica, "mcp", status=1)).err
    for name in ("a.txt", "a.jsonl", "a.pdf", "a.eml"):
        (tmp_path / name).write_text("Otters")
        done = await cli.leafscar(replica, "ingest", "notes", tmp_path / name, status=1)
        assert done.err.startswith("Error: This needs the `readers` extra")


async def test_each_extra_brings_all_that_it_imports(wheel, replica, tmp_path):
    full = Install(tmp_path / "all", f"leafscar-client[mcp,readers] @ {wheel.as_uri()}")
    run(full.python, "-I", "-c", "import leafscar.mcp; from leafscar.readers import excel, mail, pdf, word")
    (tmp_path / "a.html").write_bytes("<meta charset=windows-874>สัญญา".encode("cp874"))
    assert (await full.leafscar(replica, "ingest", "notes", tmp_path / "a.html")).out == "notes: 1 added.\n"
