"""A run's events and results, for people."""

import json
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from leafscar.cli.common import console, counted, missing_text, one_line, print_fields, safe, when
from leafscar.harness.links import link_to
from leafscar.harness.names import not_found, phrase
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Answer, Result, Run

_VERBS = {
    facts.TOOL_SEARCH_CORPUS: "search",
    facts.TOOL_GREP_CORPUS: "grep",
    facts.TOOL_READ_DOCUMENT: "read",
    facts.TOOL_PRUNE_CHUNKS: "prune",
}
_GUTTER = 10
_EXCERPT = 360

WITHHELD = (
    "Withheld: the run was shown a document that you may not read, or one of its corpora is closed to you. That text "
    "is left out, and so is all that was written afterwards."
)
NOT_JUDGED = "Only quotes and figures are checked. Whether an answer follows from its passages is not judged."


class Steps:
    """Prints one run's events, which it must be given in order."""

    def __init__(self) -> None:
        self.run = ""
        self._documents: dict[str, str] = {}  # By chunk id.
        self._calls: list[facts.Call] = []
        self._missing = ""
        self._in_hand: Sequence[int] = ()

    def show(self, event: Event) -> None:
        self.run = event.stream
        match event.WhichOneof("fact"):
            case "run_started":
                self._started(event.stream, event.run_started)
            case "conversation_recalled":
                self._in_hand = event.conversation_recalled.in_hand
            case "prompt_issued":
                prompt = event.prompt_issued
                over = ", over budget" if prompt.notice_tokens else ""
                size = f"{prompt.prompt_tokens:,} tokens in view{over}"
                console.print(Text.assemble((f"\nTurn {prompt.turn}", "bold"), (f"  {size}", "dim")))
            case "model_attempt_failed":
                failed = event.model_attempt_failed
                _step("attempt", f"{failed.attempt} failed. {failed.content.message}", "yellow")
            case "model_responded":
                self._responded(event.model_responded, missing_text(event))
            case "tool_call_started" if event.tool_call_started.attempt > 1:
                call = event.tool_call_started
                _step("retry", f"{_VERBS.get(call.tool, 'call')}, attempt {call.attempt}", "yellow")
            case "tool_call_finished":
                self._finished(event.tool_call_finished)
            case "chunks_pruned":
                self._pruned(event.chunks_pruned)
            case "chunks_restored" if event.chunks_restored.chunks:
                why = ", which the read shows again" if event.chunks_restored.call_id else ""
                _step("restore", ", ".join(event.chunks_restored.chunks) + why, "green")
            case "run_resumed" if event.run_resumed.takeover:
                _step("resume", "Another replica took the run over.", "yellow")
            case "run_completed":
                _step("answer", counted(len(event.run_completed.results), "passage"), "green")
            case "run_failed":
                _step("failed", phrase(common.Failure, event.run_failed.failure), "red")
            case "run_cancelled":
                _step("cancel", "The run was cancelled.", "red")

    def _started(self, name: str, started: facts.RunStarted) -> None:
        about = [
            started.policy + (f" ({one_line(started.model)})" if started.model else ""),
            started.fork.run and f"a fork of {started.fork.run}",
            started.conversation.follows and f"following {started.conversation.follows[0]}",
            started.rollouts and f"fusing {len(started.rollouts)} rollouts",
        ]
        console.print(Text.assemble((name, "bold"), "  ", (", ".join(map(str, filter(None, about))), "dim")))

    def _responded(self, response: facts.ModelResponded, missing: str) -> None:
        self._calls, self._missing = list(response.content.calls), missing and f"[{missing}]"
        if thought := self._missing or one_line(response.content.reasoning, 400):
            _step("think", thought, "dim", "dim italic")
        if response.repairs:
            _step("repair", ", ".join(phrase(facts.Repair, each) for each in response.repairs), "yellow")
        if response.fault:
            _step("fault", f"The output could not be used: {phrase(facts.Fault, response.fault)}.", "yellow")

    def _finished(self, result: facts.ToolCallFinished) -> None:
        self._documents |= {
            chunk.id: chunk.passage.document or chunk.document_id or "[erased]" for chunk in result.shown
        }
        if result.tool == facts.TOOL_PRUNE_CHUNKS and result.outcome == facts.OUTCOME_OK:
            return  # `chunksPruned` says it all.
        argument = _argument(self._calls[result.index]) if result.index < len(self._calls) else self._missing
        _step(_VERBS.get(result.tool, "call"), argument, "cyan")
        if result.focus and result.focus == self._in_hand:
            _step("", f"kept to {counted(len(result.focus), 'document')} of the conversation", body="dim")
        elif result.focus:
            _step("", choice(result.content.names, result.content.rest, len(result.focus)), body="dim")
        if terms := [f"“{one_line(each.term)}”" for each in result.content.glossary]:
            _step("", f"used the glossary for {', '.join(terms)}", body="dim")
        if result.outcome != facts.OUTCOME_OK:
            _step("", f"{phrase(facts.Outcome, result.outcome)}: {result.content.message}", body="yellow")
        elif result.shown:
            _step("", f"{len(result.shown)} shown: {self._names([c.id for c in result.shown])}", body="dim")
        else:
            _step("", "nothing new", body="dim")
        for degradation in result.degradations:
            _step("", phrase(common.Degradation, degradation), body="yellow")

    def _pruned(self, pruned: facts.ChunksPruned) -> None:
        chunks = counted(len(pruned.chunks) + len(pruned.still_read), "chunk")
        freed = f"{chunks}, freeing {pruned.tokens_freed:,} tokens"
        idle = pruned.unknown_ids + len(pruned.already_pruned)
        _step("prune", freed + (f"; {idle} more were unknown or pruned already" if idle else ""), "magenta")
        if pruned.still_read:
            _step("", f"{', '.join(pruned.still_read)} stays in the document that was read", body="dim")
        if pruned.chunks:
            _step("", self._names(list(pruned.chunks)), body="dim strike")

    def _names(self, chunk_ids: list[str], most: int = 3) -> str:
        names = list(dict.fromkeys(one_line(self._documents.get(id_, id_), 50) for id_ in chunk_ids))
        return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def choice(names: Sequence[str], rest: str, documents: int = 0) -> str:
    """How a search chose its documents. The words may be erased or withheld, and their number unknown."""
    words = " and ".join(f"“{one_line(name, 100)}”" for name in names) or "some words"
    named = counted(documents, "document") if documents else "documents"
    sought = f" for “{one_line(rest, 200)}”" if rest else ""
    return f"took {words} to name {named}, and searched there first{sought}"


def show_run(run: Run, *, full: bool = False, most: int | None = None) -> None:
    """The results, and a line on how they came about. Long passages are cut short unless `full`."""
    for rank, result in enumerate(run.results[:most], 1):
        _result(rank, result, full, names_corpus=len(run.corpora) > 1)
    summary = [
        counted(len(run.results), "result")
        if run.state == common.RUN_STATE_COMPLETED
        else phrase(common.RunState, run.state),
        f"policy {run.policy}",
        counted(run.turns, "turn"),
        f"{counted(run.chunks_seen, 'chunk')} seen, {run.chunks_pruned} pruned",
    ]
    if run.documents_examined:
        summary.insert(1, f"{counted(run.documents_examined, 'document')} examined")
    if run.usage.input_tokens:
        summary.append(f"{run.usage.input_tokens:,} tokens read and {run.usage.output_tokens:,} written")
    if run.HasField("end_time"):
        summary.append(f"{(run.end_time.ToMilliseconds() - run.create_time.ToMilliseconds()) / 1000:.2f} s")
    console.print(Text.assemble("\n", (run.name, "bold"), ": ", ", ".join(summary)))
    for warning in _warnings(run):
        console.print(warning, style="yellow")
    labels = ", ".join(map("=".join, sorted(run.labels.items())))
    as_of = when(run.as_of) if run.HasField("as_of") else ""
    print_fields({"For": run.user, "Purpose": run.purpose, "Labels": labels, "As of": as_of})
    show_answers(run)


def show_answers(run: Run) -> None:
    for answer in run.answers:
        text = f"[{missing}]" if (missing := missing_text(answer)) else safe(answer.text)
        writer = f", by {one_line(answer.model)}" if answer.model else ""
        console.print(Text.assemble((f"\nAnswer {answer.number}{writer}: ", "bold"), text))
        show_checks(answer)
        _show_feedback(run, answer.number)
        if answer.HasField("review"):
            verdict = (
                f"Reviewed by {answer.review.caller}: {phrase(common.Assessment, answer.review.assessment)}."
            )
            console.print(f"  {one_line(f'{verdict} {answer.review.comment}')}")
    _show_feedback(run, 0)


def _show_feedback(run: Run, number: int) -> None:
    for each in (each for each in run.feedback if each.answer == number):
        comment = f"[{missing}]" if (missing := missing_text(each)) else each.comment
        console.print(f"  {one_line(f'Rated {phrase(common.Rating, each.rating)}. {comment}')}")


def show_checks(answer: Answer, out: Console = console) -> None:
    for each in answer.citations:
        is_sound = each.verdict in (common.VERDICT_QUOTE_FOUND, common.VERDICT_NO_QUOTE)
        quote = f"  “{one_line(each.quote, 80)}”" if each.quote else ""
        out.print(
            f"  {one_line(each.chunk_id)}: {phrase(common.Verdict, each.verdict)}{quote}",
            style="dim" if is_sound else "yellow",
        )
    if not answer.citations:
        out.print("  It cites nothing.", style="yellow")
    if count := answer.unsupported_figure_count:
        listed = "; ".join(answer.unsupported_figures) or f"[{missing_text(answer)}]"
        out.print(f"  {counted(count, 'figure')} in no cited passage: {one_line(listed)}", style="yellow")


def _warnings(run: Run) -> list[str]:
    warnings = [f"Degraded: {phrase(common.Degradation, each)}." for each in run.degradations]
    if run.withheld:
        warnings.append(WITHHELD)
    if run.deleted_left_out:
        left_out = counted(run.deleted_left_out, "document")
        warnings.append(
            f"Left out: {left_out} of that time, since deleted. Finding those needs the audit role."
        )
    if run.weak:
        warnings.append(one_line(f"Weak evidence. {not_found(run.gaps)} The corpus may not hold the answer."))
    if run.cut_short:
        reason = phrase(common.CutShort, run.cut_short)
        warnings.append(f"Cut short ({reason}): these are the best chunks that it had in view.")
    if run.failure_message:
        warnings.append(one_line(run.failure_message))
    if suspects := [suspect.chunk for suspect in run.suspects]:
        undo = f"leafscar fork {run.name} --restore {suspects[0]}"
        warnings.append(f"Suspect prunes: {', '.join(suspects)}. To undo one: {undo}")
    return warnings


def _result(rank: int, result: Result, full: bool, *, names_corpus: bool) -> None:
    marks = [name for name in ("pruned", "rescued", "erased", "withheld") if getattr(result, name)]
    title = one_line(result.title or result.document_id or result.chunk_id, 100)
    score = f"  score {result.score:.2f}" if result.HasField("score") else ""
    console.print(
        Text.assemble(
            (f"\n{rank:>2}. {title}", "bold"), (score, "dim"), *((f"  {mark}", "yellow") for mark in marks)
        )
    )
    if missing_text(result):
        return
    place = [
        f"{result.corpus}: {result.document_id}" if names_corpus else result.document_id,
        result.page and f"page {result.page}",
        result.ocr and "read by OCR",
        " > ".join(each for each in (*result.parents, result.section) if each not in ("", result.title)),
        f"characters {result.start}-{result.end}",
        f"chunk {result.chunk_id}",
    ]
    console.print(f"    {one_line(', '.join(map(str, filter(None, place))))}", style="cyan")
    if link := link_to(result.source, result.page):
        console.print(f"    {one_line(link)}", style="cyan")
    if result.copies:
        _indented(one_line(f"Also in: {', '.join(result.copies)}", 0 if full else _EXCERPT), "cyan")
    if result.table_header:
        _indented(one_line(result.table_header, 0 if full else _EXCERPT), "dim")
    _indented(one_line(result.text) if full else _excerpt(result), "")
    if result.justification:
        _indented(f"Why: {one_line(result.justification, 0 if full else _EXCERPT)}", "dim")


def _excerpt(result: Result) -> str:
    first, _, rest = result.text.partition("\n")
    said_already = first.lstrip("# ").strip() in (result.title, result.section) and rest.strip()
    return one_line(rest if said_already else result.text, _EXCERPT)


def _argument(call: facts.Call) -> str:
    values = list(json.loads(call.arguments or "{}").values())
    return one_line(values[0] if len(values) == 1 and isinstance(values[0], str) else call.arguments, 200)


def _step(label: str, text: str, style: str = "", body: str = "") -> None:
    lines = textwrap.wrap(one_line(text), _width() - _GUTTER, break_on_hyphens=False)
    wrapped = ("\n" + " " * _GUTTER).join(lines)
    console.print(Text.assemble((f"  {label}".ljust(_GUTTER), style), (wrapped, body)))


def _indented(text: str, style: str) -> None:
    console.print(textwrap.fill(text, _width(), initial_indent="    ", subsequent_indent="    "), style=style)


def _width() -> int:
    return max(min(console.width, 110), 40)
