"""A newcomer's first minutes, on a stack of its own."""

import os
import signal
import socket

import psutil
import psycopg

from tests.support.cli import leafscar


async def test_demo_then_a_crash_and_a_taken_port_then_down(stack):
    home = {"LEAFSCAR_HOME": stack.home.path}
    demo = (await leafscar(None, "demo", **home, LEAFSCAR_MAX_TURNS="20")).out
    for shown in ("Turn 2", "prune", "£2,400,000", "audit verify"):
        assert shown in demo

    [before] = (await leafscar(None, "status", "--json", **home)).lines
    assert before.keys() >= {"address", "pid", "databaseUrl", "metricsUrl", "verifierKey"}
    os.kill(before["pid"], signal.SIGKILL)
    assert "leafscar up" in (await leafscar(None, "corpus", "list", status=1, **home)).err
    with socket.create_server(("127.0.0.1", int(before["address"].partition(":")[2]))):
        [after] = (await leafscar(None, "up", "--json", **home)).lines
    assert stack.service.started_with["LEAFSCAR_MAX_TURNS"] == "20"
    assert after["address"] != before["address"]
    assert (await leafscar(None, "search", "demo", "Kestrel", "--json", **home)).lines[0]["results"]

    assert (after["healthy"], after["problems"], after["indexLag"]) == (True, [], 0)
    other_embedder = (await leafscar(None, "up", **home, LEAFSCAR_QUERY_PREFIX="query: ")).out
    assert "with 1 problem" in other_embedder
    assert "Set that embedder again" in other_embedder
    assert "demo: It was embedded with" in (await leafscar(None, "doctor", status=1, **home)).out
    with psycopg.connect(after["databaseUrl"]) as connection:
        connection.execute("SET session_replication_role = replica")
        connection.execute("DELETE FROM log WHERE position > 3")
    [halted] = (await leafscar(None, "up", "--json", **home, LEAFSCAR_QUERY_PREFIX="")).lines
    assert [(halted["healthy"], "leafscar recover" in each["remedy"]) for each in halted["problems"]] == [
        (False, True)
    ]

    servers = [psutil.Process(daemon.pid) for daemon in (stack.service, stack.opensearch, stack.postgres)]
    family = servers + [child for server in servers for child in server.children(recursive=True)]
    await leafscar(None, "down", **home)
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
