"""The first page of a package: what was asked for, and a line for each run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from google.protobuf.json_format import ParseDict

from leafscar.record.answers import is_unsupported
from leafscar.record.bundle import Verified
from leafscar.record.package import page_path
from leafscar.report.templates import counted, template
from leafscar.v1.common_pb2 import RunSelector
from leafscar.v1.events_pb2 import Event

_GIST = 200


class Row(NamedTuple):
    page: str
    started: str
    who: str
    question: str
    labels: str
    outcome: str
    answers: int
    unsupported: int
    follows: str

    @classmethod
    def of(cls, verified: Verified) -> Self:
        start = verified.streams[verified.run][0]
        content = start.run_started.content
        return cls(
            page=page_path(verified.run),
            started=start.time.ToDatetime().strftime("%Y-%m-%d %H:%M"),
            who=verified.name_of(start.user or start.actor),
            question=_cut(content.query) or f"The question was {'withheld' if start.withheld else 'erased'}",
            labels=_cut(", ".join(map("=".join, sorted(content.labels.items())))),
            outcome=_outcome(verified.history[-1]),
            answers=len(verified.answers),
            unsupported=sum(is_unsupported(event.answer_recorded) for event in verified.answers),
            follows=next(map(page_path, start.run_started.conversation.follows), ""),
        )


def render_index(manifest: Mapping[str, Any], rows: Sequence[Row]) -> str:
    return template("index.html").render(
        manifest=manifest,
        selector=ParseDict(manifest["selector"], RunSelector()),
        rows=rows,
        numbers={row.page: number for number, row in enumerate(rows, 1)},
    )


def _outcome(last: Event) -> str:
    if last.HasField("run_completed"):
        return counted(len(last.run_completed.results), "result")
    return {"run_failed": "Failed", "run_cancelled": "Cancelled"}.get(
        str(last.WhichOneof("fact")), "Not ended"
    )


def _cut(text: str) -> str:
    return f"{text[: _GIST - 1]}…" if len(text) > _GIST else text
