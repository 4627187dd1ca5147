"""Waits for its standard input to close, and then removes the servers in a benchmark's folder, and the folder."""

import shutil
import sys
from pathlib import Path

folder = Path(sys.argv[1])
sys.stdin.read()
if left := [each.parent for each in folder.rglob("lock") if (each.parent / "state").exists()]:
    from leafscar.operations.local.opensearch import OpenSearch
    from leafscar.operations.local.postgres import Postgres

    for server in left:
        (OpenSearch if (server / "password").exists() else Postgres)(server).destroy()
    shutil.rmtree(folder, ignore_errors=True)
