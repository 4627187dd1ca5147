"""Real Postgres servers on loopback TCP, of which one can be another's synchronous standby."""

import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import psycopg

from leafscar.operations.local import account
from leafscar.operations.local.daemon import LOOPBACK
from leafscar.operations.local.postgres import Postgres
from tests.servers.processes import free_port

_ACCESS = f"""
local all all trust
host replication postgres {LOOPBACK}/32 trust
host all postgres {LOOPBACK}/32 reject
host all all {LOOPBACK}/32 trust
"""


class Node(Postgres):
    def __init__(self, folder, settings=None):
        self.port, self._source = free_port(), None
        ours = {"listen_addresses": LOOPBACK, "port": str(self.port)}
        ours |= {"wal_keep_size": "1GB", "wal_retrieve_retry_interval": "200ms"}
        super().__init__(folder, ours | (settings or {}))

    def follow(self, primary):
        """Starts again as a copy of `primary`, whose commits from then on wait for it."""
        self.stop()
        shutil.rmtree((self.folder / "state").resolve() / "data", ignore_errors=True)
        primary.configure("synchronous_standby_names", "*")
        self._source = primary
        self.start()
        primary.await_standby()

    def await_standby(self):
        """Returns once a synchronous standby has all that has been written here so far."""
        [(written,)] = self.sql("SELECT pg_current_wal_flush_lsn()")
        query = f"SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= '{written}'"
        give_up = time.monotonic() + 120
        while not self.sql(query):
            assert time.monotonic() < give_up, "the standby never caught up"
            time.sleep(0.05)

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def crash(self):
        """As in a power cut: all its processes stop before any of them can notice."""
        processes = self._processes()
        for how in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(how)
        self.stop()

    def configure(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")

    def sql(self, query):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description is not None else None

    def _initialise(self, data):
        if self._source:
            source = [f"--host={LOOPBACK}", f"--port={self._source.port}", "--username=postgres"]
            options = [f"--pgdata={data}", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            subprocess.run([self.binary("pg_basebackup"), *source, *options], check=True)
            account.hand_over_tree(data)
        else:
            super()._initialise(data)
            (data / "pg_hba.conf").write_text(_ACCESS)


def over_tcp(url, *ports):
    """A `Node`'s URL, but with these ports of loopback for its hosts."""
    login, _, database = url.partition("?")[0].partition("@/")
    return f"{login}@{','.join(f'{LOOPBACK}:{port}' for port in ports)}/{database}"
