"""Files to documents. Readers run in the client, so the service never parses a hostile file.

for item in read_paths(["contracts"]):
    print(item if isinstance(item, Unreadable) else item.id)
"""

from leafscar.readers.documents import Unreadable
from leafscar.readers.paths import read_paths

__all__ = ["Unreadable", "read_paths"]
