"""Many runs in one signed file, which can withhold text and still verify."""

import io
import json
from zipfile import ZipFile

import pytest

from leafscar import errors
from leafscar.audit.packages import Packer
from leafscar.governance.access.reading import EVERYTHING
from leafscar.record.bundle import verify_bundle
from leafscar.record.package import verify_package
from leafscar.v1.audit_pb2 import ExportPackageRequest
from tests.services.governance.test_erasure import PHRASE
from tests.support.completions import answer, calls, grep, prune
from tests.support.site import FIRM, Script

MATTER = {"labels": {"matter": "17"}}
PASSING_BY = Script(
    calls(grep("chaired|TL-204")),
    calls(prune("6_0"), grep(PHRASE), thought=f"{PHRASE} is beside the point."),
    answer("4_0", thought=f"Not {PHRASE}."),
)


@pytest.fixture
async def replica(site):
    async with site.serve(script=PASSING_BY) as replica:
        await replica.ingest(FIRM)
        ada = replica.acting_for("ada")
        run = await ada.search("<b>The cap</b>?", policy="script", **MATTER)
        await ada.RecordAnswer(run=run.name, text="€12m.", citations=[{"chunk_id": "4_0", "quote": "€12"}])
        await ada.ForkRun(run=run.name, restore=["6_0"])
        await ada.search(policy="script", rollouts=2, **MATTER)
        await ada.search("Another matter")
        yield replica


def files_of(package):
    with ZipFile(package) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files):
    with ZipFile(package := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return package


async def test_a_whole_package_makes_every_check_and_its_bundles_stand_alone(site, replica):
    package = await replica.package(selector=MATTER, everything_read=True)
    summary = verify_package(package, site.keys.verifier_keys).summary
    assert (summary.runs, summary.answers, list(summary.not_checked)) == (3, 1, [])
    files = files_of(package)
    assert b"&lt;b&gt;The cap" in files["index.html"] and b"Another matter" not in b"".join(files.values())
    for entry in json.loads(files["manifest.json"])["runs"]:
        assert f'href="{entry["run"]}.html"'.encode() in files["index.html"]
        assert verify_bundle(
            files[f"{entry['run']}.leafscar.jsonl"].splitlines(), site.keys.verifier_keys
        ).prompts


async def test_by_default_a_package_gives_away_nothing_else_and_says_what_it_could_not_check(site, replica):
    package = await replica.package(selector=MATTER)
    verified, files = verify_package(package, site.keys.verifier_keys), files_of(package)
    everything = b"".join(files.values()).decode()
    assert FIRM["cap"] in everything and "€12m." in everything
    assert not any(
        secret in everything for secret in (PHRASE, "Okafor", "rawTokenIds", "About 4_0", "digest")
    )
    assert verified.summary.answers == 1
    assert [line.split()[0] for line in verified.summary.not_checked] == ["Passages", "Reasoning", "Prompts"]
    run = verified.manifest["runs"][0]
    assert run["withheld"]["passages"] == 1 and b">withheld<" in files[f"{run['run']}.html"]
    header, *lines = files[f"{run['run']}.leafscar.jsonl"].splitlines()
    assert verify_bundle([header, *lines], site.keys.verifier_keys).run == run["run"]


async def test_any_change_to_a_package_is_found(site, replica):
    package = await replica.package(selector=MATTER)
    files = files_of(package)
    for name, data in files.items():
        for changed in (
            files | {name: data + b" "},
            {other: files[other] for other in files if other != name},
        ):
            with pytest.raises(errors.LeafscarError):
                verify_package(zipped(changed), site.keys.verifier_keys)
    for bad, cause in (
        (zipped(files | {"extra.html": b""}), "does not list"),
        (io.BytesIO(package.getvalue()[:-99]), "damaged"),
    ):
        with pytest.raises(errors.LeafscarError, match=cause):
            verify_package(bad, site.keys.verifier_keys)


async def test_a_package_of_erased_and_unfinished_runs_verifies_and_says_so(site, replica):
    await replica.OpenRun(corpus="firm", query="Open", **MATTER)
    await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    await replica.EraseFound(user="ada", reason="Asked.")
    for everything_read in (False, True):
        package = await replica.package(selector=MATTER, everything_read=everything_read)
        lacks = verify_package(package, site.keys.verifier_keys).summary.not_checked
        assert {line.split()[0] for line in lacks} >= {"Prompts", "Answers", "Runs"}


async def test_an_export_ends_when_an_erasure_reaches_its_runs(site, replica):
    packer, request = replica.service.parts[Packer], ExportPackageRequest(selector=MATTER)
    parts = packer.export(
        None, await packer.selected(None, request.selector, EVERYTHING), request, EVERYTHING
    )
    await anext(parts)
    await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
    with pytest.raises(errors.Erased):
        [part async for part in parts]
    for selector, cause in (
        ({"labels": {"matter": "18"}}, "No run matches"),
        ({"runs": ["runs/none"]}, "is not a run"),
    ):
        with pytest.raises(errors.NotFound, match=cause):
            await replica.package(selector=selector)


async def test_an_answer_to_a_rollout_is_not_left_out(site, replica):
    ada = replica.acting_for("ada")
    run = await ada.search(policy="script", rollouts=2, labels={"matter": "18"})
    await ada.RecordAnswer(run=run.rollouts[1], text="€12m.")
    package = await replica.package(selector={"labels": {"matter": "18"}})
    summary = verify_package(package, site.keys.verifier_keys).summary
    assert (summary.runs, summary.answers) == (2, 1)
