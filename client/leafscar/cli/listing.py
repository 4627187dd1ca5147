"""A listing as a table for people, as JSON for scripts, or as CSV for a spreadsheet."""

import csv
import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from google.protobuf.message import Message

from leafscar.cli.common import counted, errors, one_line, print_json, print_table, safe, warn
from leafscar.errors import InvalidArgument

if TYPE_CHECKING:
    from rich.progress import Progress

M = TypeVar("M", bound=Message)

CsvFlag = Annotated[bool, typer.Option("--csv", help="Print CSV in UTF-8, with no text cut short.")]

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_PROSE_WIDTH = 60
_SECONDS_BETWEEN_LINES = 5


class Prose(str):
    """A cell that a table may cut short, as nobody needs to copy it."""


def check_format(*, as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InvalidArgument("Give --json or --csv, not both.")


def print_listing(
    items: Iterable[M],
    columns: Mapping[str, Callable[[M], object]],
    *,
    as_json: bool,
    as_csv: bool,
    empty: str,
) -> None:
    """JSON and CSV are streamed as the items arrive. A table leaves out empty columns."""
    check_format(as_json=as_json, as_csv=as_csv)
    rows = ([cell(item) for cell in columns.values()] for item in items)
    if as_json:
        for item in items:
            print_json(item)
    elif as_csv:
        _print_csv(columns, rows)
    else:
        cells = [
            [one_line(cell, _PROSE_WIDTH) if isinstance(cell, Prose) else cell for cell in row]
            for row in rows
        ]
        used = [at for at in range(len(columns)) if any(row[at] != "" for row in cells)]
        print_table([[*columns][at] for at in used], ([row[at] for at in used] for row in cells), empty=empty)


def named_bars() -> "Progress":
    """Progress bars, each under its task's description. They are off where there is no terminal."""
    from rich import progress

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    return progress.Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


@contextmanager
def progress_of(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with (done, total). It advances a bar or, with no terminal, prints lines."""
    from rich import progress

    columns = what, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(*columns, console=errors, transient=True, redirect_stdout=False)
    task, due = bar.add_task("", total=None), time.monotonic() + _SECONDS_BETWEEN_LINES

    def advance(done: int, total: int) -> None:
        nonlocal due
        bar.update(task, completed=done, total=total)
        if not errors.is_terminal and time.monotonic() >= due:
            errors.print(f"{what}: {done:,} of {total:,}")
            due = time.monotonic() + _SECONDS_BETWEEN_LINES

    with bar if errors.is_terminal else nullcontext():
        yield advance


def _print_csv(headings: Iterable[str], rows: Iterable[list[object]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    # All text is quoted, since some spreadsheets also split at semicolons.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headings)
    writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _as_text(cell: str) -> str:
    return ("'" if cell.lstrip().startswith(_FORMULA_STARTS) else "") + safe(cell)


def warn_of_closed(runs: int) -> None:
    if runs:
        warn(f"This leaves out {counted(runs, 'run')} of another corpus too, on which you lack the role.")
