"""Postgres and OpenSearch for data that need not outlast the tests."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

_MEMORY, _ROOM = Path("/dev/shm"), 4 << 30

POSTGRES_SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "shared_buffers": "32MB",  # Each checkpoint and each dropped database goes through all of them.
    "shared_preload_libraries": "vector, plpgsql",  # Else each connection loads them.
}


@contextmanager
def running(kind, **options):
    """A server of that class, with its files in memory if there is room."""
    has_room = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > _ROOM
    folder = Path(tempfile.mkdtemp(prefix="leafscar-tests-", dir=_MEMORY if has_room else None))
    folder.chmod(0o711)  # Under root, it runs as another user.
    server = kind(folder, **options)
    try:
        server.start()
        yield server
    finally:
        server.destroy()
