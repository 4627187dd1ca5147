"""Nothing leaves the machine unasked."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from leafscar.operations.local import packages
from leafscar.search.models import NO_TELEMETRY
from tests.support.cli import environment
from tests.support.connections import Peer, peers_in, traced

ROOT = Path(__file__).parents[3]

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


def newcomers(**variables):
    """An environment in which nothing has been switched off, and no proxy on loopback can hide a host."""
    quieting = ("TELEMETRY", "DO_NOT_TRACK", "_OFFLINE", "_PROXY")
    inherited = environment(**variables).items()
    return {name: value for name, value in inherited if not any(word in name.upper() for word in quieting)}


@needs_strace
@pytest.mark.usefixtures("embedder")
def test_the_demo_reaches_nothing_beyond_loopback_once_its_caches_are_warm(stack, tmp_path):
    packages.install()
    log, script = tmp_path / "trace", '"$@" demo; status=$?; "$@" down; exit $status'
    command = traced(log, "sh", "-c", script, "sh", sys.executable, "-m", "leafscar.cli")
    done = subprocess.run(
        command, env=newcomers(LEAFSCAR_HOME=stack.home.path), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    trace = log.read_text()
    assert [peer for peer in peers_in(trace) if peer.is_outside] == []
    assert Peer("127.0.0.1", int(stack.opensearch.url.rpartition(":")[2])) in peers_in(trace)
    for daemon in ('/bin/postgres"', '/bin/java"', '"serve"'):
        assert re.search(f"execve.*{daemon}", trace), "The trace did not follow it."


@needs_strace
def test_the_trace_shows_a_childs_connections_and_datagrams(nowhere, tmp_path):
    port = int(nowhere.rpartition(":")[2])
    program = f"""if True:
        from socket import *
        socket().connect_ex(("127.0.0.1", {port}))
        (udp := socket(type=SOCK_DGRAM)).bind(("127.0.0.1", 0))
        udp.sendto(b"?", udp.getsockname())
        print(udp.getsockname()[1])"""
    command = traced(tmp_path / "trace", "sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", program)
    expected = {Peer("127.0.0.1", port), Peer("127.0.0.1", int(subprocess.check_output(command)))}
    assert peers_in((tmp_path / "trace").read_text()) >= expected


def ipv4(address, port):
    return f'{{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr("{address}")}}'


def ipv6(address, port):
    host = f'inet_pton(AF_INET6, "{address}", &sin6_addr)'
    return f"{{sa_family=AF_INET6, sin6_port=htons({port}), sin6_flowinfo=htonl(0), {host}, sin6_scope_id=0}}"


@pytest.mark.parametrize(
    ("line", "outside"),
    [
        (f"7 connect(3, {ipv4('192.0.2.1', 443)}, 16) = -1 ENETUNREACH", True),
        (f"7 connect(3, {ipv6('2001:db8::1', 443)}, 28 <unfinished ...>", True),
        (f"7 connect(3, {ipv6('::ffff:192.0.2.1', 443)}, 28) = 0", True),
        (f'7 sendto(3, "?", 1, 0, {ipv4("192.0.2.1", 8125)}, 16) = 1', True),
        (f"7 sendmsg(3, {{msg_name={ipv4('127.0.0.53', 53)}, msg_namelen=16}}, 0) = 40", True),
        (
            '7 connect(3, {sa_family=AF_UNIX, sun_path="/run/systemd/resolve/io.systemd.Resolve"}, 42) = 0',
            True,
        ),
        (f"7 connect(3, {ipv4('127.0.0.1', 9200)}, 16) = 0", False),
        (f"7 connect(3, {ipv6('::ffff:127.0.0.1', 9200)}, 28) = 0", False),
        ('7 connect(3, {sa_family=AF_UNIX, sun_path="/tmp/sockets/.s.PGSQL.5432"}, 110) = 0', False),
    ],
)
def test_the_detector_tells_outside_from_inside(line, outside):
    assert [peer.is_outside for peer in peers_in(line)] == [outside]


def test_telemetry_is_off_by_the_time_its_library_loads():
    program = """if True:
        import os, sys

        def stop_at_the_library(event, arguments):
            if event == "import" and arguments[0] in ("onnxruntime", "huggingface_hub"):
                print(*(os.environ.get(name) for name in sys.argv[1:]), flush=True)
                os._exit(0)

        sys.addaudithook(stop_at_the_library)
        import leafscar.operations.server"""
    switches = "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"
    command = sys.executable, "-c", program, *switches
    assert subprocess.check_output(command, env=newcomers(), text=True) == "1 1\n"


def test_the_deployment_files_set_each_switch_that_the_docs_list():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    [container] = [
        container
        for manifest in yaml.safe_load_all((ROOT / "deploy/kubernetes/manifests.yaml").read_text())
        if manifest["kind"] == "Deployment"
        for container in manifest["spec"]["template"]["spec"]["containers"]
        if container["name"] == "vllm"
    ]
    in_kubernetes = {each["name"]: each.get("value") for each in container["env"]}
    for program, variables in (
        ("OpenSearch", services["opensearch"]["environment"]),
        ("vLLM", services["vllm"]["environment"]),
        ("vLLM", in_kubernetes),
        ("Grafana", services["grafana"]["environment"]),
        ("onnxruntime", NO_TELEMETRY),
        ("huggingface-hub, hf-xet", NO_TELEMETRY),
    ):
        page = (ROOT / "docs/connections.md").read_text()
        listed = dict(re.findall(rf"^\| {program} \|.*\| `([\w.]+)=(\S+)` \|$", page, re.MULTILINE))
        assert listed
        assert listed.items() <= variables.items()
