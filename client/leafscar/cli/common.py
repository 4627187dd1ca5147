"""What all commands share: the connection, and printing for people and for scripts."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import typer
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from leafscar.client import Client
    from leafscar.v1.events_pb2 import Event
    from leafscar.v1.search_pb2 import Answer, Feedback, Result

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON for scripts, a line for each item.")]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
RequestId = Annotated[
    str,
    typer.Option(
        help="Makes the command safe to repeat: the same id returns the first outcome.", show_default=False
    ),
]
CorpusName = Annotated[str, typer.Argument(metavar="CORPUS", help="The corpus's name.")]
DocumentId = Annotated[str, typer.Argument(metavar="DOCUMENT", help="The id that it was ingested under.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="The run's name, with or without `runs/`.")]

# With markup and emoji codes off, text is only ever text. Style it with `style=` or `rich.text.Text`.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

# Control characters but tab and newline, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass
class Destination:
    """The values of the global options. A command finds them in its context."""

    address: str | None = None
    credentials: dict[str, Any] = field(default_factory=dict)


def connect(ctx: typer.Context) -> "Client":
    """A client for the command's destination. The LEAFSCAR_* variables supply whatever the options do not."""
    from leafscar.client import Client

    to = ctx.ensure_object(Destination)
    return Client(to.address, **to.credentials)


def safe(text: str) -> str:
    """Text that cannot control a terminal: each control character is escaped, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 0) -> str:
    """Safe text on one line, cut to `width` if one is given."""
    line = safe(" ".join(text.split()))
    return f"{line[: width - 1].rstrip()}…" if 0 < width < len(line) else line


def warn(text: str) -> None:
    errors.print(one_line(text), style="yellow")


def choose(question: str) -> str:
    """Asks a reviewer, and returns the first letter of yes, no, skip or quit."""
    while True:
        try:
            typed = typer.prompt(f"{question} (y)es, (n)o, (s)kip, (q)uit", err=True)
        except typer.Abort:
            return "q"
        answer = str(typed).strip().lower()
        if answer and any(word.startswith(answer) for word in ("yes", "no", "skip", "quit")):
            return answer[0]


def run_name(text: str) -> str:
    return text if text.startswith("runs/") else f"runs/{text}"


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def missing_text(described: "Event | Answer | Feedback | Result") -> str:
    """Why text is missing: "withheld" or "erased". Empty if none is missing."""
    return "withheld" if described.withheld else "erased" if described.erased else ""


def when(time: Timestamp) -> str:
    return time.ToDatetime().strftime("%Y-%m-%d %H:%M:%SZ")


def print_json(*messages: Message) -> None:
    for message in messages:
        fields = MessageToDict(message)
        if message.DESCRIPTOR.name == "Run":
            fields.setdefault("results", [])
        print(json.dumps(fields), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """No cell is cut short, so that a name can always be copied."""
    lines = [list(headings), *([_cell(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        errors.print(empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        padded = (set_cell_size(cell, width) for cell, width in zip(line, widths, strict=True))
        console.print("  ".join(padded).rstrip(), style=None if number else "dim")


def print_fields(fields: Mapping[str, object]) -> None:
    """Prints labels and their values, skipping values that are None or empty."""
    shown = [(label, str(value)) for label, value in fields.items() if value not in (None, "")]
    for label, value in shown:
        width = max(len(other) for other, _ in shown)
        console.print(Text.assemble((label.ljust(width + 2), "dim"), _cell(value)))


def _cell(value: object) -> str:
    return safe(str(value)).replace("\n", "\\n")
