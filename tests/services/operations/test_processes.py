"""`LEAFSCAR_PROCESSES`: several replicas on one host's ports."""

import asyncio
import re
import signal
import socket
import sys
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest

from leafscar.client import AsyncClient
from leafscar.errors import FailedPrecondition
from leafscar.operations.processes import with_free_ports
from tests.servers.processes import fetch, free_port
from tests.support.cli import environment, leafscar, variables_of
from tests.support.site import ADMIN_TOKEN, FIRM, documents_of, eventually


def ports(process):
    with suppress(psutil.NoSuchProcess):
        return {each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return set()


@asynccontextmanager
async def two_processes(site):
    metrics = free_port(in_a_row=2)
    addresses = {"http_listen": "127.0.0.1:0", "metrics_listen": f"127.0.0.1:{metrics}"}
    variables = variables_of(site.settings(processes=2, **addresses))
    command = sys.executable, "-m", "leafscar.cli", "serve"
    started = await asyncio.create_subprocess_exec(
        *command, env=environment(**variables), stderr=asyncio.subprocess.PIPE
    )
    first = psutil.Process(started.pid)

    async def second():
        await eventually(lambda: any(len(ports(each)) == 3 for each in first.children()))
        return first.children()[0]

    try:
        log = b""
        while not (serving := re.search(rb'"address": "(.*?)"', log)):
            line = await started.stderr.readline()
            assert line, log.decode()
            log += line
        yield SimpleNamespace(
            first=first, second=second, address=serving[1].decode(), metrics=metrics, ended=started.wait
        )
    finally:
        with suppress(ProcessLookupError):
            started.terminate()
        await started.communicate()


async def test_both_serve_one_port_and_one_that_dies_comes_back(site):
    async with two_processes(site) as host:
        second = await host.second()
        assert ports(host.first) ^ ports(second) == {host.metrics, host.metrics + 1}
        async with AsyncClient(host.address, token=ADMIN_TOKEN) as client:
            await client.ingest("firm", [{"id": id_, "text": text} for id_, text in FIRM.items()])

        async def both_have_searched():
            async with AsyncClient(host.address, token=ADMIN_TOKEN) as client:
                assert "cap" in documents_of(await client.search("firm", "lease cap", policy="single-pass"))
            pages = (fetch(f"http://127.0.0.1:{host.metrics + number}/metrics") for number in (0, 1))
            return all("leafscar_runs_ended_total" in page for page in pages)

        await eventually(both_have_searched)
        rival = variables_of(site.settings(processes=2, listen=host.address))
        assert "Cannot listen on" in (await leafscar(None, "serve", status=1, **rival)).err

        second.kill()
        await eventually(lambda: second not in host.first.children())
        assert ports(await host.second()) > ports(host.first) - {host.metrics}


def test_it_does_not_start_while_the_metrics_port_of_any_process_is_taken(site):
    first = free_port(in_a_row=2)
    with socket.create_server(("127.0.0.1", first + 1)):
        settings = site.settings(processes=2, metrics_listen=f"127.0.0.1:{first}")
        with pytest.raises(FailedPrecondition, match="LEAFSCAR_METRICS_LISTEN"):
            with_free_ports(settings)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_no_process_outlives_the_first(site, how):
    async with two_processes(site) as host:
        second = await host.second()
        host.first.send_signal(how)
        assert await host.ended() == (0 if how == signal.SIGTERM else -how)
        await eventually(lambda: not ports(second))
