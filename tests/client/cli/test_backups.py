"""`backup` and `restore`, on a stack of their own."""

import shutil
from functools import partial

from tests.support.cli import leafscar


async def test_back_up_then_hold_revoke_and_erase_then_restore(stack, tmp_path):
    run, backup = partial(leafscar, None, LEAFSCAR_HOME=stack.home.path), tmp_path / "backup"
    (notes := tmp_path / "notes").mkdir()
    for name in ("kept", "erased"):
        (notes / f"{name}.txt").write_text(f"A vessel lease that is to be {name}.")
    assert "leafscar up" in (await run("backup", backup, status=1)).err
    await run("up", LEAFSCAR_MAX_TURNS="20")
    await run("ingest", "notes", notes)
    ids = {
        each["id"].rpartition("/")[2]: each["id"]
        for each in (await run("document", "list", "notes", "--json")).lines
    }
    [key] = (await run("api-key", "create", "ada", "--json")).lines
    await run("backup", backup)
    assert "there already" in (await run("backup", backup, status=1)).err

    await run("hold", "place", "notes", "--document", ids["kept.txt"], "--reason", "Inquiry.")
    await run("api-key", "revoke", key["id"])
    await run("erase", "notes", ids["erased.txt"], "--reason", "Asked.", "--yes")
    damaged = shutil.copytree(backup, tmp_path / "damaged")
    (damaged / "leafscar.dump").write_bytes(b"PGDMP")
    for folder, cause in ((damaged, "is damaged"), (notes, "is no backup")):
        assert cause in (await run("restore", folder, "--reason", "A drill.", status=1)).err

    said = (await run("restore", backup, "--reason", "A drill.")).out
    assert all(each in said for each in ("1 erasure", "in notes was placed", "of ada was revoked"))
    assert stack.service.started_with["LEAFSCAR_MAX_TURNS"] == "20"
    assert (
        "legal hold"
        in (await run("erase", "notes", ids["kept.txt"], "--reason", "No.", "--yes", status=1)).err
    )
    assert "revoked" in (await run("--token", key["token"], "corpus", "list", status=1)).err
    [found] = (await run("search", "notes", "vessel lease", "--json")).lines
    assert [each["documentId"] for each in found["results"]] == [ids["kept.txt"]]
    assert "The ledger verifies" in (await run("audit", "verify")).out
    assert "found no problem" in (await run("status", "--json")).lines[0]["verification"]

    await run("backup", second := tmp_path / "second")
    for daemon in (stack.service, stack.opensearch, stack.postgres):
        daemon.destroy()
    shutil.rmtree(stack.home.path)
    await run("restore", second, "--reason", "The disk failed.")
    assert (await run("search", "notes", "vessel lease", "--json")).lines[0]["results"]
    assert len((await run("hold", "list", "notes", "--json")).lines) >= 1
    assert "The ledger verifies" in (await run("audit", "verify")).out
