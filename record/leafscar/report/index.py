"""The first page of a package: what was asked for, and a line for each run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from leafscar.record.bundle import Verified
from leafscar.record.package import page_path
from leafscar.report.templates import template

_GIST = 200


class Row(NamedTuple):
    page: str
    started: str
    who: str
    question: str
    labels: str
    results: int
    answers: int

    @classmethod
    def of(cls, verified: Verified) -> Self:
        start = verified.streams[verified.run][0]
        content = start.run_started.content
        return cls(
            page=page_path(verified.run),
            started=start.time.ToDatetime().strftime("%Y-%m-%d %H:%M"),
            who=verified.name_of(start.user or start.actor),
            question=_cut(content.query),
            labels=_cut(", ".join(map("=".join, sorted(content.labels.items())))),
            results=len(verified.history[-1].run_completed.results),
            answers=len(verified.answers),
        )


def render_index(manifest: Mapping[str, Any], rows: Sequence[Row]) -> str:
    return template("index.html").render(manifest=manifest, rows=rows)


def _cut(text: str) -> str:
    return f"{text[: _GIST - 1]}…" if len(text) > _GIST else text
