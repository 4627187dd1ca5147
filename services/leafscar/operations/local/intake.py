"""`leafscar intake` in the background."""

import os
import re
import sys
from pathlib import Path

from leafscar.operations.local.daemon import LOOPBACK, Daemon

# It reads callers' files, so it gets none of the secrets that a shell may hold.
_PASSED_ON = re.compile(r"PATH|HOME|TMPDIR|LANG|LC_\w+|PYTHON\w+|TESSDATA_PREFIX")


class Intake(Daemon):
    title = "The intake"

    def __init__(self, home: Path) -> None:
        super().__init__(home / "intake")
        self._home = home

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self._port()}"

    @property
    def _marker(self) -> str:
        return f"-X{self.tag}"

    def _launch(self) -> None:
        listen = f"{LOOPBACK}:{self._claim_port()}"
        if sys.platform == "linux":
            self._hold_port()
        command = [sys.executable, self._marker, "-P", "-m", "leafscar.cli", "intake", "--listen", listen]
        environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        self._spawn(command, environment | {"LEAFSCAR_HOME": str(self._home)}, Path("/"), {})

    def _ready(self) -> bool:
        return self._listens()
