"""`backup` and `restore`, on a stack of their own."""

import json
import shutil
import sys
from functools import partial

import mcp
import psycopg

from tests.support.cli import environment, leafscar


async def search_over_mcp(stack):
    variables = environment(LEAFSCAR_HOME=stack.home.path)
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "leafscar.cli", "mcp"], env=variables
    )
    async with mcp.Client(command) as client:
        return await client.call_tool("quick_search", {"query": "vessel lease"})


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
    assert "not an empty folder" in (await run("backup", backup, status=1)).err

    assert not (await search_over_mcp(stack)).is_error
    (later := tmp_path / "later.txt").write_text("A berth that was let after the backup.")
    await run("ingest", "notes", later)
    await run("hold", "place", "notes", "--document", ids["kept.txt"], "--reason", "Inquiry.")
    await run("api-key", "revoke", key["id"])
    await run("erase", "notes", ids["erased.txt"], "--reason", "Asked.", "--yes")
    damaged = shutil.copytree(backup, tmp_path / "damaged")
    (damaged / "leafscar.dump").write_bytes(b"PGDMP")
    for folder, cause in ((damaged, "is damaged"), (notes, "is not a backup")):
        assert cause in (await run("restore", folder, "--reason", "A drill.", status=1)).err

    said = (await run("restore", backup, "--reason", "A drill.")).out
    assert all(each in said for each in ("1 erasure", "in notes was placed", "of ada was revoked"))
    [replaced] = (stack.home.path / "backups").iterdir()
    assert f"backed up in {replaced}" in said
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

    # The key of `leafscar mcp` was lost with all else since the backup, so there is a new one.
    found = (await search_over_mcp(stack)).structured_content
    [key] = (await run("api-key", "list", "--json")).lines
    [grant] = (await run("access", "list", "*", "--json")).lines
    assert grant == {"principal": f"key:{key['name']}", "role": "ROLE_SEARCH"}
    token = json.loads(stack.home.mcp_key_file.read_text())["token"]
    await run("--token", token, "run", "get", found["run"])
    await run("api-key", "revoke", key["id"])
    await run("backup", second := tmp_path / "second")

    with psycopg.connect(stack.status().database_url, autocommit=True) as connection:
        [(file,)] = connection.execute("SELECT pg_relation_filepath('passages')")
        connection.execute("CHECKPOINT")
    await run("down")
    (stack.postgres.folder / "state" / "data" / file).unlink()
    [done] = (await run("restore", replaced, "--reason", "It was the wrong backup.", "--json")).lines
    assert len((await run("document", "list", "notes", "--json")).lines) == 2
    assert ("replacedBackup" in done, list(replaced.parent.iterdir())) == (False, [replaced])
    with psycopg.connect(done["replacedDatabase"]) as connection:
        assert connection.execute("SELECT FROM events").rowcount
    assert "was revoked" in (await search_over_mcp(stack)).content[0].text

    for daemon in (stack.service, stack.intake, stack.opensearch, stack.postgres):
        daemon.destroy()
    shutil.rmtree(stack.home.path)
    assert "had no checkpoints" in (await run("restore", second, "--reason", "The disk failed.")).err
    assert (await run("search", "notes", "vessel lease", "--json")).lines[0]["results"]
    assert len((await run("hold", "list", "notes", "--json")).lines) >= 1
    assert "The ledger verifies" in (await run("audit", "verify")).out
