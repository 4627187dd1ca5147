"""A newcomer's first minutes, on a stack of its own."""

import gzip
import os
import socket
import string
import subprocess
from contextlib import suppress
from random import Random
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
from opensearchpy import OpenSearch, exceptions

from leafscar.client import Client
from leafscar.errors import Unavailable
from leafscar.ledger import Keyring
from leafscar.ledger.archive import files
from leafscar.ledger.archive.reading import Segment
from tests.support.cli import leafscar
from tests.support.site import eventually


def check_closed_to_others(stack, url, printed):
    password, port = urlsplit(url).password, urlsplit(url).port
    with OpenSearch(url) as owner:
        assert owner.count(index="leafscar-*")["count"]
    for credentials in ("", "leafscar:@", f"leafscar:{password[:-1]}@"):
        with OpenSearch(f"http://{credentials}127.0.0.1:{port}") as other:
            for request in (
                "GET /",
                "GET /_search",
                "GET /_cat/indices",
                "GET /_nodes",
                "DELETE /leafscar-*",
            ):
                with pytest.raises(exceptions.AuthenticationException):
                    other.transport.perform_request(*request.split())
    sockets = psutil.Process(stack.opensearch.pid).net_connections()
    assert [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN] == [port]

    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    logs = [
        daemon.log.read_text() for daemon in (stack.service, stack.intake, stack.opensearch, stack.postgres)
    ]
    for secret in (password, stack.home.token()):
        assert secret not in " ".join([printed, *commands, *logs])
    assert stack.home.path.stat().st_mode & 0o067 == 0
    if os.geteuid() == 0:
        places = [
            stack.postgres._sockets,
            *((each.folder / "state").resolve() for each in (stack.postgres, stack.opensearch)),
        ]
        for place in (stack.home.path, *places):
            assert subprocess.run(["test", "-x", place], user=65534, group=65534, extra_groups=[]).returncode


async def crash(daemon):
    async def gone():
        """Only a zombie with no other thread has closed its sockets."""
        with suppress(psutil.NoSuchProcess):
            return (process.status(), process.num_threads()) == (
                psutil.STATUS_ZOMBIE,
                1,
            ) and not daemon.running
        return True

    (process := psutil.Process(daemon.pid)).kill()
    await eventually(gone)


async def test_demo_then_a_crash_and_a_taken_port_then_down(stack, monkeypatch):
    stack.home.path.mkdir(mode=0o755)  # As earlier releases made it.
    monkeypatch.setenv("LEAFSCAR_HOME", str(stack.home.path))
    home = {"LEAFSCAR_HOME": stack.home.path}
    demo = (await leafscar(None, "demo", **home, LEAFSCAR_MAX_TURNS="20")).out
    for shown in ("Turn 2", "prune", "£2,400,000", "audit verify"):
        assert shown in demo

    [before] = (await leafscar(None, "status", "--json", **home)).lines
    assert before.keys() >= {"address", "pid", "databaseUrl", "metricsUrl", "verifierKey"}
    check_closed_to_others(
        stack, before["opensearchUrl"], demo + (await leafscar(None, "status", **home)).out
    )

    await crash(stack.opensearch)
    with pytest.raises(OSError, match="in use"):  # The service still sends queries and passages there.
        socket.create_server(("127.0.0.1", urlsplit(before["opensearchUrl"]).port))
    with Client(patience=0) as earlier:
        await crash(stack.service)
        with socket.create_server(("127.0.0.1", int(before["address"].partition(":")[2]))) as taken:
            assert "leafscar up" in (await leafscar(None, "corpus", "list", status=1, **home)).err
            [after] = (await leafscar(None, "up", "--json", **home)).lines
            with pytest.raises(Unavailable, match="leafscar up"):
                earlier.corpora()
            taken.setblocking(False)
            with pytest.raises(BlockingIOError):  # Nothing has connected, so no token has gone there.
                taken.accept()
    assert urlsplit(after["opensearchUrl"]).password != urlsplit(before["opensearchUrl"]).password
    assert stack.service.started_with["LEAFSCAR_MAX_TURNS"] == "20"
    assert after["address"] != before["address"]
    assert (await leafscar(None, "search", "demo", "Kestrel", "--json", **home)).lines[0]["results"]

    assert (after["healthy"], after["problems"], after["indexLag"]) == (True, [], 0)
    refused = (await leafscar(None, "up", status=1, **home, LEAFSCAR_OPENSEARCH_SHARDS="0")).err
    assert "LEAFSCAR_OPENSEARCH_SHARDS" in refused
    assert (await leafscar(None, "status", "--json", **home)).lines[0]["healthy"]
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

    servers = [
        psutil.Process(daemon.pid)
        for daemon in (stack.service, stack.intake, stack.opensearch, stack.postgres)
    ]
    family = servers + [child for server in servers for child in server.children(recursive=True)]
    await leafscar(None, "down", **home)
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def files_with(marker, stack):
    """LZ4 and pglz keep a random word in pieces of eight letters or more. The archive's text is decrypted."""
    pieces, home = [marker[at : at + 8].encode() for at in range(len(marker) - 7)], stack.home
    folders = home.path, *((each.folder / "state").resolve() for each in (stack.postgres, stack.opensearch))
    archive, found = files.at(str(home.archive), None, None, Keyring(home.key_file)), set()
    for path in {each for folder in folders for each in folder.rglob("*") if each.is_file()}:
        with suppress(FileNotFoundError):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            if path.is_relative_to(home.archive / "contents"):
                text = archive.text_of(Segment(int(path.stem), path.parent.name.removeprefix("day=")))
                data = str(text["body"].to_pylist()).encode()
            found |= {str(path)} if any(piece in data for piece in pieces) else set()
    return found


async def test_after_a_purge_an_erased_marker_is_in_no_file_of_the_home(stack, tmp_path):
    marker = "".join(Random(0).choices(string.ascii_lowercase, k=24))
    home, folder = {"LEAFSCAR_HOME": stack.home.path}, tmp_path / "papers"
    folder.mkdir()
    (folder / "secret.txt").write_text(f"The patient {marker} rents a berth. " + "The berth is dry. " * 300)
    (folder / "other.txt").write_text("The canteen opens at noon.")
    [up] = (await leafscar(None, "up", "--json", **home, LEAFSCAR_PURGE_SECONDS="0")).lines
    await leafscar(None, "ingest", "papers", folder, **home)
    await leafscar(None, "search", "papers", f"Who is {marker}?", **home)
    await leafscar(None, "archive", "--before", "2100-01-01", **home)
    await leafscar(None, "search", "papers", f"What does {marker} rent?", **home)
    with psycopg.connect(up["databaseUrl"], autocommit=True) as connection:
        for statement in ("ANALYZE", "CHECKPOINT"):
            connection.execute(statement)
        before = files_with(marker, stack)
        for place in ("/base/", "/pg_wal/", "/indices/", "/contents/"):
            assert place in " ".join(before)

        await leafscar(
            None, "erase", "papers", "secret.txt", "--whole-runs", "--reason", "A request.", "--yes", **home
        )
        await eventually(lambda: connection.execute("SELECT FROM purged").rowcount, 120)
    assert files_with(marker, stack) == set()
    assert (await leafscar(None, "search", "papers", "canteen", "--json", **home)).lines[0]["results"]
    await leafscar(None, "audit", "verify", **home)
    stack.home.archive.rename(tmp_path / "away")
    assert "lacks segment 1" in (await leafscar(None, "backup", tmp_path / "backup", status=1, **home)).err
