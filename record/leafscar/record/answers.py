"""An app's answer, and the check of its citations, which anyone can repeat from a bundle."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from leafscar.harness.fold import fold
from leafscar.harness.state import Run
from leafscar.record.format import Broken, chunks_of
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import search_pb2
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import AnswerRecorded
from leafscar.v1.search_pb2 import Answer, CheckedCitation

_STRAIGHT = str.maketrans("‘’“”", "''\"\"")


def stream_of(run: str) -> str:
    return f"answers/{run.removeprefix('runs/')}"


def check(run: Run, citations: Sequence[common.Quote]) -> list[AnswerRecorded.Checked]:
    given = _given(run)
    return [_checked(citation, given.get(citation.chunk_id)) for citation in citations]


def is_unsupported(verdicts: Iterable[common.Verdict.ValueType]) -> bool:
    """Whether any of these citations did not check."""
    return not {common.VERDICT_QUOTE_NOT_FOUND, common.VERDICT_NOT_RETURNED}.isdisjoint(verdicts)


def add_to(summary: search_pb2.Run, recorded: Iterable[Event]) -> None:
    summary.answers.extend(map(summarise, recorded))
    summary.unsupported = is_unsupported(
        each.verdict for answer in summary.answers for each in answer.citations
    )


def check_again(event: Event, history: Sequence[Event]) -> bool:
    """Raises unless the recorded verdicts are right. Returns False if the text needed for the check is missing."""
    answer = event.answer_recorded
    place = answer.run, answer.run_seq, answer.run_hash
    end = next((at for at, each in enumerate(history, 1) if (each.stream, each.seq, each.hash) == place), 0)
    if not end or event.stream != stream_of(answer.run):
        raise Broken(event.stream, event.seq, "its run lacks the event that it was checked against")
    run = fold(history[:end])
    given = _given(run)
    cited = [given[each.chunk_id] for each in answer.content.citations if each.chunk_id in given]
    if event.erased or event.withheld or not all(chunk.HasField("passage") for chunk in cited):
        return False
    if check(run, answer.content.citations) != list(answer.citations):
        raise Broken(event.stream, event.seq, "a citation's verdict is not what its passage gives")
    return True


def summarise(event: Event) -> Answer:
    answer = event.answer_recorded
    quotes = answer.content.citations or [common.Quote(chunk_id=each.chunk) for each in answer.citations]
    citations = [
        CheckedCitation(chunk_id=quote.chunk_id, quote=quote.quote, verdict=checked.verdict)
        for quote, checked in zip(quotes, answer.citations, strict=True)
    ]
    return Answer(
        run=answer.run,
        number=event.seq,
        text=answer.content.text,
        citations=citations,
        create_time=event.time,
        erased=event.erased,
        withheld=event.withheld,
    )


def _given(run: Run) -> Mapping[str, common.Chunk]:
    """The chunks that the app received: the results and, if its own agent called the tools, every chunk shown."""
    results = {chunk.id: chunk for chunk in chunks_of(run.end)} if run.end else {}
    return {**run.seen, **results} if run.started.policy == "external" else results


def _checked(citation: common.Quote, chunk: common.Chunk | None) -> AnswerRecorded.Checked:
    if chunk is None:
        return AnswerRecorded.Checked(verdict=common.VERDICT_NOT_RETURNED)
    if not (quote := _plain(citation.quote)):
        return AnswerRecorded.Checked(chunk=chunk.id, verdict=common.VERDICT_NO_QUOTE)
    found = quote in _plain(chunk.passage.text)
    verdict = common.VERDICT_QUOTE_FOUND if found else common.VERDICT_QUOTE_NOT_FOUND
    return AnswerRecorded.Checked(chunk=chunk.id, verdict=verdict)


def _plain(text: str) -> str:
    """This normalisation is part of the format: changing it would make old bundles fail."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_STRAIGHT).split())
