"""Builds the plugin in Guard.java, against the OpenSearch version that will load it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from leafscar.errors import Unavailable
from leafscar.operations.local import packages

_SOURCE = Path(__file__).with_name("Guard.java")
_DESCRIPTOR = f"""\
name=guard
description=Closes the node to other users of the machine
version=1
classname=Guard
java.version=21
opensearch.version={packages.OPENSEARCH_VERSION}
"""


def install(folder: Path, java_home: Path, distribution: Path) -> None:
    folder.mkdir()
    with tempfile.TemporaryDirectory() as classes:
        command = [str(java_home / "bin" / "javac"), "-J-XX:TieredStopAtLevel=1", "-proc:none"]
        command += ["-cp", f"{distribution / 'lib'}/*", "-d", classes, str(_SOURCE)]
        environment = {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"Could not compile the plugin that guards OpenSearch:\n{done.stderr.strip()}")
        Path(shutil.make_archive(str(folder / "guard"), "zip", classes)).rename(folder / "guard.jar")
    (folder / "plugin-descriptor.properties").write_text(_DESCRIPTOR)
