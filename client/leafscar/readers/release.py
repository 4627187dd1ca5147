"""Names the reader, so that a file is read again when its text might come out differently."""

import re
import subprocess
from functools import cache
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from leafscar.distribution import version

_LIBRARIES = (
    "chardet", "compressed-rtf", "cssselect2", "firecrawl-anydoc", "icalendar", "lxml", "office-oxide", "olefile",
    "openpyxl", "pillow", "pypdfium2", "python-oxmsg", "tinycss2", "webencodings", "xlrd",
)  # fmt: skip


@cache
def reader_name(*, ocr: bool) -> str:
    """The release, and a hash of the readers' code and of their libraries' versions."""
    digest = sha256()
    for module in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(module.read_bytes())
    for library in _LIBRARIES:
        digest.update(" ".join(each.version for each in metadata.distributions(name=library)).encode())
    name = f"leafscar {version()} ({digest.hexdigest()[:12]})"
    if not ocr:
        return name
    said = subprocess.run(["tesseract", "--version"], capture_output=True, text=True, check=False).stdout
    return ", ".join([name, *re.findall(r"^tesseract \S{1,50}", said)])
