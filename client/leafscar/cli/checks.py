"""How `doctor` and `status` print what they found."""

from collections.abc import Sequence

from rich.text import Text

from leafscar.cli.common import console, one_line
from leafscar.v1.maintenance_pb2 import Check


def print_checks(checks: Sequence[Check]) -> None:
    width = max((len(check.name) for check in checks), default=0) + 2
    for check in checks:
        mark = ("ok    ", "green") if check.ok else ("FAIL  ", "bold red")
        console.print(Text.assemble(mark, check.name.ljust(width), one_line(check.detail)))
        if check.remedy:
            console.print(" " * (width + 6) + one_line(check.remedy), style="yellow")
