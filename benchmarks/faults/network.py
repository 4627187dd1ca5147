"""A network namespace of the benchmark's own. It has only loopback, and its firewall is not the machine's."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_OURS = "FAULTS_NETWORK_NAMESPACE"
_NAMESPACE = "/proc/self/ns/net"
_SET_UP = (
    f'ip link set lo up && nft add table ip faults && export {_OURS}="$(readlink {_NAMESPACE})" && exec "$@"'
)
_ENVIRONMENT = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}


def is_our_own() -> bool:
    return _OURS in os.environ and os.environ[_OURS] == str(Path(_NAMESPACE).readlink())


def run_in_our_own() -> str:
    """Starts this program again in a new namespace. It returns only if that is not possible, with the cause."""
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    inside = ["unshare", "--net", *as_user, "sh", "-c", _SET_UP, "sh"]
    try:
        trial = subprocess.run([*inside, "true"], env=_ENVIRONMENT, capture_output=True, text=True)
    except FileNotFoundError:
        return "unshare is not installed"
    if trial.returncode:
        return f"no network namespace with nftables could be made ({trial.stderr.strip()})"
    os.execvpe(inside[0], [*inside, sys.executable, *sys.orig_argv[1:]], _ENVIRONMENT)


@contextmanager
def dropping(port: int) -> Iterator[None]:
    """Drops each packet to or from that port as it arrives, so that its sender notices nothing."""
    _nft(
        "add chain ip faults input { type filter hook input priority 0; };"
        f"add rule ip faults input tcp dport {port} drop; add rule ip faults input tcp sport {port} drop"
    )
    try:
        yield
    finally:
        _nft("flush table ip faults")


def _nft(commands: str) -> None:
    if not is_our_own():
        raise RuntimeError("The machine's own firewall must not be changed.")
    subprocess.run(["nft", commands], check=True)
