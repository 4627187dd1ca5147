"""Render version 2: the text of a run."""

import re
from typing import Self

from leafscar.harness import view
from leafscar.harness.state import Call
from leafscar.v1.common_pb2 import Chunk, Passage
from leafscar.v1.run_facts_pb2 import ToolCallFinished

_GAP = r"[\s_*\u200b-\u200f\u2060\ufeff]{0,16}"
_FRAMING = re.compile(
    rf"(?i:[#\uff03]{_GAP}(document{_GAP}(?:id\b|\(\d+{_GAP}tokens\)))|\[{_GAP}(token{_GAP}usage))|(DOCUMENT{_GAP}ID(?={_GAP}:))"
)


class Exchange(view.Exchange):
    @classmethod
    def of(cls, first: view.Exchange) -> Self:
        return cls(first.turn, first.marker, first.hidden)

    def results(self) -> list[tuple[Call, str]]:
        finished = [call for call in self.turn.calls if call.result is not None]
        return [(call, result_text(call, self.marker if call is finished[-1] else "")) for call in finished]


def result_text(call: Call, marker: str = "") -> str:
    assert call.result is not None
    if call.is_read and len(call.gone) < len(call.shown):  # Its chunks are joined, so framing could span two.
        header, _, body = view.result_text(call, call.gone).partition("\n")
        return f"{header}\n{_as_quotation(body)}{marker}"
    if any(_FRAMING.search(view.passage_text(chunk.passage)) for chunk in call.result.shown):
        shown = map(_quoted, call.result.shown)
        call = call.but(
            result=ToolCallFinished(
                outcome=call.result.outcome, degradations=call.result.degradations, shown=shown
            )
        )
    return view.result_text(call, call.gone, marker)


def _quoted(chunk: Chunk) -> Chunk:
    if not chunk.HasField("passage"):
        return chunk
    return Chunk(
        id=chunk.id,
        tokens=chunk.tokens,
        passage=Passage(text=_as_quotation(view.passage_text(chunk.passage))),
    )


def _as_quotation(text: str) -> str:
    return _FRAMING.sub(lambda found: f"(quoted) {(found[1] or found[2] or found[3]).lower()}", text)
