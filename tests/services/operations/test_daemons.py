"""The daemons, in pytest's private folder: under root, the servers' user cannot enter it."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.home import Home
from leafscar.operations.local import account, packages
from leafscar.operations.local.daemon import LOOPBACK, Daemon
from leafscar.operations.local.postgres import Postgres
from leafscar.operations.local.stack import Stack

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")


class Listener(Daemon):
    """The smallest real daemon, for what all daemons share."""

    title = "The listener"
    stop_timeout = 0.3
    prelude = ""

    @property
    def _marker(self):
        return f"-X{self.tag}"

    def _launch(self):
        serve = f"s = socket.create_server(('{LOOPBACK}', {self._claim_port()})); time.sleep(60)"
        script = f"import signal, socket, sys, time\n{self.prelude}\n{serve}"
        self._spawn([sys.executable, self._marker, "-c", script], {}, self.folder, {})

    def _ready(self):
        with socket.socket() as client:
            return client.connect_ex((LOOPBACK, self._port())) == 0


@pytest.fixture
def listener(tmp_path):
    daemon = Listener(tmp_path / "listener")
    yield daemon
    daemon.destroy()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("home") / ("a long, long päth " * 8) / "postgres")
    server.start()
    yield server
    server.destroy()


def value(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def test_a_later_command_finds_the_daemon_and_starts_no_second(listener):
    listener.start()
    later = Listener(listener.folder)
    later.start()
    assert later.pid == listener._child.pid
    later.stop()
    assert not listener.running


def test_homes_run_side_by_side(listener, tmp_path):
    other = Listener(tmp_path / "other")
    listener.start()
    other.start()
    other.stop()
    assert listener.running
    assert not other.running


def test_a_daemon_keeps_its_port_unless_it_is_taken(listener):
    listener.start()
    port = listener._port()
    listener.stop()
    listener.start()
    assert listener._port() == port
    listener.stop()
    with socket.create_server((LOOPBACK, port)):
        listener.start()
    assert listener._port() != port


def test_stop_ends_a_frozen_daemon_that_ignores_the_request(listener):
    listener.prelude = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    listener.start()
    os.kill(pid := listener.pid, signal.SIGSTOP)
    listener.stop()
    assert not psutil.pid_exists(pid)


def test_a_failed_start_shows_the_log(listener):
    listener.prelude = "sys.exit('the disk is full')"
    with pytest.raises(Unavailable, match=r"(?s)stopped while starting.*the disk is full"):
        listener.start()


def test_postgres_has_pgvector_and_no_tcp_port(cluster):
    assert value(cluster.url, "SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'") == 1
    assert value(cluster.url, "SHOW listen_addresses") == ""


def test_postgres_survives_a_kill_and_spares_the_process_that_its_pid_file_names(cluster):
    url = cluster.create_database("kept")
    os.kill(cluster.pid, signal.SIGKILL)
    while cluster.running:
        time.sleep(0.01)
    with subprocess.Popen(["sleep", "60"], **account.server_identity()) as stranger:
        lock = cluster.folder / "state" / "data" / "postmaster.pid"
        lock.write_text(f"{stranger.pid}\n" + lock.read_text().partition("\n")[2])
        cluster.start()
        spared = stranger.poll() is None
        stranger.kill()
    assert spared
    assert value(url, "SELECT current_database()") == "kept"


def test_stopping_postgres_leaves_no_process_though_a_client_is_connected(cluster):
    client = psycopg.connect(cluster.url)
    main = psutil.Process(cluster.pid)
    family = [main, *main.children()]
    cluster.stop()
    client.close()
    assert len(family) > 3
    assert not [process for process in family if process.is_running()]
    cluster.start()


def test_postgres_leaves_a_socket_folder_that_someone_else_has_made(cluster, tmp_path):
    cluster.stop()
    (taken := cluster._sockets).symlink_to(tmp_path)
    try:
        cluster.start()
    finally:
        taken.unlink()
    assert value(cluster.url, "SHOW unix_socket_directories") != str(taken)
    assert not list(tmp_path.iterdir())


@as_root
def test_a_cluster_that_belonged_to_nobody_is_taken_from_that_user(cluster):
    cluster.stop()
    state = (cluster.folder / "state").resolve()
    for path in (state, *state.rglob("*")):
        os.chown(path, 65534, 65534)
    cluster.start()
    assert {path.stat().st_uid for path in (state, state / "data")} == {account.server_identity()["user"]}


def test_a_cluster_that_does_not_start_is_kept_beside_a_new_one(cluster):
    cluster.create_database("former")
    cluster.stop()
    (cluster.folder / "state" / "data" / "global" / "pg_control").unlink()
    with pytest.raises(Unavailable, match="stopped while starting"):
        cluster.start()
    kept = cluster.replace_cluster(keep_as="damaged")
    assert ((kept / "base").is_dir(), cluster.has_database("former")) == (True, False)


@as_root
def test_another_users_process_with_the_tag_is_not_taken_for_the_daemon(listener):
    with subprocess.Popen(["sh", "-c", "read _", listener._marker], stdin=subprocess.PIPE, user=54321):
        assert not listener.running


def test_a_daemon_of_an_earlier_release_is_started_again(listener):
    listener.start()
    earlier = listener.pid
    listener.lock.unlink()
    listener.start()
    assert listener.pid != earlier


def test_a_shared_folder_is_refused_as_a_home_and_left_as_it_is(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(FailedPrecondition, match="shared"):
        Stack(Home(tmp_path)).up()
    assert (tmp_path.stat().st_mode & 0o7777, list(tmp_path.iterdir())) == (0o1777, [])


def test_a_link_is_not_taken_for_a_private_folder(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(FailedPrecondition, match="Remove it"):
        account.private_folder(tmp_path / "link")


def test_concurrent_installs_do_the_work_once(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFSCAR_CACHE_DIR", str(tmp_path))
    installs = []

    async def slow_install(specs, prefix):
        installs.append(specs)
        time.sleep(0.1)
        prefix.mkdir()

    monkeypatch.setattr(packages, "_solve_and_link", slow_install)
    with ThreadPoolExecutor(3) as pool:
        prefixes = set(pool.map(packages.install, [["a"]] * 3))
    assert len(prefixes) == len(installs) == 1


def test_a_home_keeps_its_token_private_and_says_when_it_is_down(tmp_path):
    home = Home(tmp_path)
    with pytest.raises(Unavailable, match="leafscar up"):
        home.connection()
    assert home.token() == home.token()
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
