"""A real Samba server on loopback, which shares one folder."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

from tests.servers import processes

SMBD = shutil.which("smbd", path=f"{os.environ['PATH']}:/usr/sbin")
LOGIN = {"FSSPEC_SMB_USERNAME": "nobody", "FSSPEC_SMB_PASSWORD": "a-share-password"}
needs_samba = pytest.mark.skipif(not SMBD or os.geteuid() != 0, reason="needs Samba, and root to run it")

_FOLDERS = (
    "private dir",
    "lock directory",
    "state directory",
    "cache directory",
    "pid directory",
    "ncalrpc dir",
)


@contextmanager
def samba(scratch, shared, port=0):
    """Gives the share's URL, which has no login."""
    port, config = port or processes.free_port(), scratch / "smb.conf"
    scratch.mkdir(exist_ok=True)
    settings = dict.fromkeys(_FOLDERS, scratch) | {"log file": scratch / "log", "smb ports": port}
    settings |= {"interfaces": "127.0.0.1", "bind interfaces only": "yes", "disable netbios": "yes"}
    settings |= {"load printers": "no", "disable spoolss": "yes", "server role": "standalone server"}
    lines = ["[global]", *(f"{name} = {value}" for name, value in settings.items())]
    config.write_text("\n".join([*lines, "[firm]", f"path = {shared}", "force user = root", ""]))
    typed = f"{LOGIN['FSSPEC_SMB_PASSWORD']}\n" * 2
    command = "smbpasswd", "-c", config, "-s", "-a", "nobody"
    subprocess.run(command, input=typed, text=True, check=True, capture_output=True)
    command = SMBD, "--foreground", "--no-process-group", "-s", config
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        while not _answers(port):
            assert server.poll() is None, (scratch / "log").read_text()
            time.sleep(0.05)
        yield f"smb://127.0.0.1:{port}/firm"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
