"""Waits for its standard input to close, and then removes the servers in a benchmark's folder, and the folder."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

folder = Path(sys.argv[1]).resolve()
sys.stdin.read()
if locks := set(folder.glob("*/lock")):  # A benchmark that ends by itself has removed its servers.
    import psutil

    from leafscar.operations.local.opensearch import OpenSearch
    from leafscar.operations.local.postgres import Postgres

    for server in (lock.parent for lock in locks if lock.with_name("state").exists()):
        (OpenSearch if (server / "password").exists() else Postgres)(server).destroy()
    for process in psutil.process_iter(["open_files"]):  # Any other daemon has its lock open.
        if any(Path(file.path) in locks for file in process.info["open_files"] or ()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)
