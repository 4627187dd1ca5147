"""Installs programs from conda-forge into a prefix that all homes share."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from leafscar.errors import Unavailable

OPENSEARCH_VERSION = "3.5.0"
SERVERS = (f"opensearch=={OPENSEARCH_VERSION}", "postgresql==18.6", "pgvector==0.8.1")

Progress = Callable[[str], None]


def quiet(_: str) -> None:
    """The `Progress` that shows nothing."""


def cache_folder() -> Path:
    if chosen := os.environ.get("LEAFSCAR_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:  # The servers drop root, and then cannot enter root's home.
        return Path("/var/cache/leafscar")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leafscar"


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a lock between processes. The kernel frees it if the holder dies."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def install(specs: Sequence[str] = SERVERS, progress: Progress = quiet) -> Path:
    """Returns a prefix that holds `specs`, and installs it first if need be."""
    prefix = cache_folder() / f"prefix-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    with _readable_by_all():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(prefix.with_suffix(".lock"), lambda: progress("Waiting for another install to end")):
            if not complete.exists():
                progress(f"Installing {', '.join(specs)} into {prefix} (first time only)")
                shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted install left.
                _run_in_own_loop(specs, prefix)
                complete.touch()
    return prefix


@contextmanager
def _readable_by_all() -> Iterator[None]:
    before = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(before)


def _run_in_own_loop(specs: Sequence[str], prefix: Path) -> None:
    """Uses a thread, so that a caller which is inside an event loop can install too."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _solve_and_link(specs, prefix)).result()


async def _solve_and_link(specs: Sequence[str], prefix: Path) -> None:
    import rattler  # Slow to import, and needed once.
    from rattler import exceptions

    downloads = prefix.parent / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.SolverError) as error:
        raise Unavailable(
            f"Could not install {', '.join(specs)} from conda-forge: {error}. Check the network and "
            "free disk space and try again, or give `leafscar serve` servers of your own."
        ) from error
