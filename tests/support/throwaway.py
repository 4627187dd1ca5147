"""Postgres and OpenSearch for data that need not outlast the tests."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from leafscar.operations.local.opensearch import OpenSearch

_MEMORY, _ROOM = Path("/dev/shm"), 4 << 30

POSTGRES_SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "shared_buffers": "32MB",  # Each checkpoint and each dropped database goes through all of them.
}


class QuickOpenSearch(OpenSearch):
    """Without the Java agent that confines plugins. It checks each use of a file, which doubles an index's cost."""

    def _spawn(self, command, *rest):
        [agent] = [each for each in command if each.startswith("-javaagent:")]
        [its_classes] = Path(agent.partition(":")[2]).parent.glob("*-bootstrap-*.jar")
        super()._spawn(
            [f"-Xbootclasspath/a:{its_classes}" if each == agent else each for each in command], *rest
        )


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
