"""Adds the roots below this one to what is built. An sdist holds them already, merged into `leafscar/`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOTS = ("proto", "harness", "record")


class LowerRoots(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        if (here / "PKG-INFO").exists():
            return
        for root in ROOTS:
            for package in (here.parent / root / "leafscar").iterdir():
                build_data["force_include"][str(package)] = f"leafscar/{package.name}"
