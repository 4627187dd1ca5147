"""Parses a model's final message as a ranking. It is empty only if the model says so. Ambiguity is a fault."""

import re

from leafscar.harness import prose
from leafscar.harness.actions import JUSTIFICATION, Unusable
from leafscar.harness.ids import ids_in
from leafscar.harness.state import Run, document_of
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Citation

Repairs = set[facts.Repair.ValueType]

_OPENING = re.compile(r"<Document(?![a-z])", re.IGNORECASE)
_BLOCK = re.compile(
    r"""<Document (?: \s+ (?:\w+=[^\s<>]+\s+){0,3}? | _ )  # Other attributes may come first.
        (?:(?:doc|document|chunk)_?)?id \s*[=:]\s*
        ( ["'“‘][^"'”’<>\n]{1,200}  # The id, in quotes,
        | [^<>/\n=]{1,200}? (?=\s+\w+= | \s*[<>/\n] | \Z) )  # or up to the next attribute or the tag's end.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LIST = re.compile(
    r"""(?:```\w*\s*)?
        # Not under any key: `chunk_ids` may be a prune that lost its header, and `irrelevant` is no answer.
        (?: \{\s*" (?:(?:relevant|final|ranked|top)_?)?
            (?:(?:doc(?:ument)?|result|answer|ranking|citation|source|evidence)s?)? (?:_?ids)? "\s*:\s* )?
        \[(.*)\] [\s}`]*""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_ENTRY = re.compile(r"\{[^{}]*\}")
_ENTRY_ID = re.compile(r"""["'](?:(?:doc|document|chunk)_)?id["']\s*:\s*([^,}]{1,80})""", re.IGNORECASE)
_ENTRY_WHY = re.compile(r'"(?:justification|reason|why)"\s*:\s*"((?:[^"\\]|\\.)*)"', re.IGNORECASE)
_NONE = re.compile(
    r"<None\s*/?>|\A\W{0,9}(?:none|nothing|null|n/a|<Documents>\s*</Documents>)\W{0,9}\Z", re.IGNORECASE
)
_NAMED = re.compile(r"\d_\d|\b(?:doc|document|chunk|id)s?[\s_#:=*-]{0,5}\d", re.IGNORECASE)
_CALL = ("{", "[", "<tool_call>", "<function")


def ranking(final: str, analysis: str, run: Run | None, repairs: Repairs) -> list[Citation]:
    """The final message decides. The analysis counts only where that message is empty, or points to it."""
    thinking, _, final = final.rpartition("</think>")  # A server with no reasoning parser leaves it in.
    cited = _cited(final.strip(), analysis + thinking, run, repairs)
    if cited and not any(_is_acceptable(each.id, run) for each in cited):
        raise Unusable(facts.FAULT_BAD_ANSWER)  # Each would be dropped, and nothing be left.
    return cited


def _is_acceptable(id_: str, run: Run | None) -> bool:
    """An id that the run never saw is a fault the first time. If the model insists, the id is recorded and dropped."""
    if run is None or any(
        turn.response and turn.response.fault == facts.FAULT_BAD_ANSWER for turn in run.turns
    ):
        return bool(ids_in(id_))
    return bool(run.named_by(id_))


def _cited(final: str, analysis: str, run: Run | None, repairs: Repairs) -> list[Citation]:
    if cited := _blocks(final, repairs):
        return cited
    if (listed := _listed(final)) is not None:
        repairs.add(facts.REPAIR_ANSWER_FORM)
        return listed
    if _names_a_document(final, run):
        raise Unusable(facts.FAULT_BAD_ANSWER)
    if _NONE.search(final):
        return []
    if final.startswith(_CALL):
        raise Unusable(facts.FAULT_NO_RECIPIENT)
    if prose.says_nothing_was_found(final) and (run is None or any(run.calls())):
        repairs.add(facts.REPAIR_ANSWER_FORM)
        return []
    if (not final or prose.points_to_the_draft(final)) and (cited := _blocks(analysis, repairs)):
        repairs.add(facts.REPAIR_ANSWER_IN_ANALYSIS)
        return cited
    raise Unusable(facts.FAULT_BAD_ANSWER if final else facts.FAULT_NO_ACTION)


def _blocks(text: str, repairs: Repairs) -> list[Citation]:
    """Parses the `<Document>` blocks. An unknown id is kept here, to be recorded and dropped later."""
    parts, cited = _BLOCK.split(text), []
    if any(map(_OPENING.search, parts[::2])):  # A block with no id that can be read would be lost in silence.
        raise Unusable(facts.FAULT_BAD_ANSWER)
    for quoted, block in zip(parts[1::2], parts[2::2], strict=True):
        written, why = quoted.strip(" \"'“‘"), JUSTIFICATION.search(block)
        if (ids := ids_in(written)) and ids != [written]:
            repairs.add(facts.REPAIR_ID)
        cited += [
            Citation(id=id_, justification=why[1].strip() if why else "") for id_ in ids or [written[:80]]
        ]
    return cited


def _listed(final: str) -> list[Citation] | None:
    """A JSON list of ids, or of objects that each have one. None if the message is anything else."""
    if not (listed := _LIST.fullmatch(final)):
        return None
    entries, between = _ENTRY.findall(listed[1]), _ENTRY.sub("", listed[1])
    if not between.strip(", \t\r\n"):
        cited = [citation for entry in entries if (citation := _of_entry(entry))]
        return cited if len(cited) == len(entries) else None
    if entries or "[" in between:  # In `[["7_0", 2]]`, the 2 may be a score.
        return None
    return [Citation(id=id_) for id_ in ids_in(between)] or None


def _of_entry(entry: str) -> Citation | None:
    """None if the entry is ambiguous: in `{"id": 1, "doc_id": 7}`, one of the two is not a document's id."""
    ids = [id_ for written in _ENTRY_ID.findall(entry) for id_ in ids_in(written)]
    if len(set(map(document_of, ids))) != 1:
        return None
    why = _ENTRY_WHY.search(entry)
    return Citation(id=max(ids, key=len), justification=why[1] if why else "")


def _names_a_document(final: str, run: Run | None) -> bool:
    seen = set(map(document_of, run.seen)) if run else set()
    return bool(_NAMED.search(final) or seen.intersection(re.findall(r"\b\d+\b", final)))
