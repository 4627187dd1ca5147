"""A benchmark that is stopped leaves no server running."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.servers

WAITING = """
import asyncio
from benchmarks.retrieval import stage

async def main():
    with stage.servers() as servers:
        async with stage.replica(servers):
            print(servers.folder, flush=True)
            await asyncio.sleep(600)

asyncio.run(main())
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_its_servers_and_its_folder_go_with_it(how):
    with subprocess.Popen([sys.executable, "-c", WAITING], stdout=subprocess.PIPE, text=True) as benchmark:
        folder = Path(benchmark.stdout.readline().strip())
        started = psutil.Process(benchmark.pid).children(recursive=True)
        assert {"postgres", "java"} <= {each.name() for each in started} and folder.is_dir()
        benchmark.send_signal(how)
        _, alive = psutil.wait_procs(started, timeout=60)
    assert ([each for each in alive if each.status() != psutil.STATUS_ZOMBIE], folder.exists()) == ([], False)
