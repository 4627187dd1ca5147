"""An app's answer, and the checks of its citations and figures, which anyone can repeat from a bundle."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from leafscar.harness.fold import fold
from leafscar.harness.state import Run
from leafscar.record import figures, quotes
from leafscar.record.format import Broken
from leafscar.v1 import common_pb2 as common
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import AnswerRecorded

CHECKS = 1
"""The version of the checks that new answers get."""
MOST_FIGURES_LISTED = 100

_FAILED = {common.VERDICT_QUOTE_NOT_FOUND, common.VERDICT_NOT_RETURNED, common.VERDICT_QUOTE_TOO_SHORT}


class Citable(NamedTuple):
    chunk: common.Chunk
    earlier_run: str = ""


def stream_of(run: str) -> str:
    return f"answers/{run.removeprefix('runs/')}"


def given_by(run: Run) -> Mapping[str, common.Chunk]:
    """The chunks that the app received: the results and, if its own agent called the tools, every chunk shown."""
    results = {chunk.id: chunk for chunk in run.results}
    return {**run.seen, **results} if run.started.policy == "external" else results


def citable(run: Run, earlier: Iterable[Run]) -> dict[str, Citable]:
    """By chunk id. A chunk is credited to the run itself, or else to the last of the earlier runs that gave it."""
    found = {id_: Citable(chunk, each.name) for each in earlier for id_, chunk in given_by(each).items()}
    return found | {id_: Citable(chunk) for id_, chunk in given_by(run).items()}


def checked(
    run: Run, given: Mapping[str, Citable], said: AnswerRecorded.Content, checks: int = CHECKS
) -> AnswerRecorded:
    """The fact to record, but for its place in the run."""
    answer = AnswerRecorded(run=run.name, checks=checks, content=said)
    answer.citations.extend(_checked(each, given.get(each.chunk_id), checks) for each in said.citations)
    if checks:
        cited = (given[each.chunk].chunk.passage for each in answer.citations if each.chunk)
        sources = [run.query, *run.recalled.content.questions, *map(_as_source, cited)]
        answer.figures, unsupported = figures.check(said.text, sources)
        answer.unsupported_figures = len(unsupported)
        answer.content.unsupported_figures[:] = unsupported[:MOST_FIGURES_LISTED]
    return answer


def is_unsupported(answer: AnswerRecorded) -> bool:
    return bool(answer.unsupported_figures) or any(each.verdict in _FAILED for each in answer.citations)


def runs_cited_by(recorded: Iterable[Event]) -> list[str]:
    """The earlier runs whose passages these answers cite."""
    return sorted({each.run for event in recorded for each in event.answer_recorded.citations} - {""})


def check_again(event: Event, history: Sequence[Event], earlier: Mapping[str, Sequence[Event]]) -> bool:
    """Raises unless the recorded verdicts are right. Returns False if the text needed for the check is missing.

    `earlier` has the history of each run that the answer cites.
    """
    answer = event.answer_recorded
    place = answer.run, answer.run_seq, answer.run_hash
    end = next((at for at, each in enumerate(history, 1) if (each.stream, each.seq, each.hash) == place), 0)
    if not end or event.stream != stream_of(answer.run):
        raise Broken(event.stream, event.seq, "its run lacks the event that it was checked against")
    run = fold(history[:end])
    given = citable(run, ()) | dict(_cited_from(earlier, event, run))
    cited = [given[each.chunk_id].chunk for each in answer.content.citations if each.chunk_id in given]
    if event.erased or event.withheld or not all(chunk.HasField("passage") for chunk in cited):
        return False
    again = checked(run, given, answer.content, answer.checks)
    again.run_seq, again.run_hash = answer.run_seq, answer.run_hash
    if again.citations != answer.citations:
        raise Broken(event.stream, event.seq, "a citation's verdict is not what its passage gives")
    if again != answer:
        raise Broken(event.stream, event.seq, "its unsupported figures are not those that its passages give")
    return True


def _cited_from(
    earlier: Mapping[str, Sequence[Event]], event: Event, run: Run
) -> Iterator[tuple[str, Citable]]:
    runs = [fold(earlier[name]) for name in runs_cited_by([event])]
    given = {each.name: given_by(each) for each in runs if each.conversation == run.conversation}
    for citation in (each for each in event.answer_recorded.citations if each.run):
        if (chunk := given.get(citation.run, {}).get(citation.chunk)) is None:
            raise Broken(event.stream, event.seq, "it cites a passage that its conversation did not return")
        yield chunk.id, Citable(chunk, citation.run)


def _checked(citation: common.Quote, given: Citable | None, checks: int) -> AnswerRecorded.Checked:
    if given is None:
        return AnswerRecorded.Checked(verdict=common.VERDICT_NOT_RETURNED)
    verdict_on = quotes.verdict_on if checks else quotes.first_verdict_on
    verdict = verdict_on(citation.quote, given.chunk.passage.text)
    return AnswerRecorded.Checked(chunk=given.chunk.id, verdict=verdict, run=given.earlier_run)


def _as_source(passage: common.Passage) -> str:
    """An answer may also say where a passage is."""
    place = passage.document, passage.title, *passage.parents, passage.section, str(passage.page or "")
    return "\n".join(["; ".join(place), passage.table_header, passage.text])
