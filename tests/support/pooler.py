"""A real PgBouncer."""

import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from leafscar.operations.local.account import server_identity
from tests.servers.processes import free_port

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def pooler(url, mode="transaction"):
    """In front of a database, and in transaction mode it wipes a session after each use. Gives the URL through it."""
    server, port = conninfo_to_dict(url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n{server['dbname']} = {make_conninfo(**server)}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\n"
            f"server_reset_query_always = {int(mode == 'transaction')}\n"
        )
        user = server_identity()  # It refuses to run as root, and must reach the server's socket.
        with Popen([PGBOUNCER, "--quiet", "pgbouncer.ini"], cwd=folder, **user) as process:
            try:
                yield _once_it_answers(f"postgresql://any@127.0.0.1:{port}/{server['dbname']}")
            finally:
                process.kill()


def _once_it_answers(url):
    deadline = time.monotonic() + 30
    while True:
        try:
            psycopg.connect(url).close()
            return url
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
