"""Reads a model's last message as a ranking. An empty one must be meant: anything doubtful is asked for again."""

import re

from leafscar.harness.actions import Unusable
from leafscar.harness.mending import ids_in
from leafscar.harness.state import Run, document_of
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Citation

Repairs = set[facts.Repair.ValueType]

_BLOCK = re.compile(
    r"""<Document(?:\s+|_)(?:(?:doc|document|chunk)_?)?id\s*[=:]\s*(["'“‘][^"'”’<>\n]{1,200}|[^<>/\n=]{1,200}?(?=\s+\w+=|\s*[<>/\n]|\Z))""",
    re.IGNORECASE,
)
_JUSTIFICATION = re.compile(r"<Justification>(.*?)(?:</Justification>|</Document>|\Z)", re.I | re.DOTALL)
_LIST = re.compile(r"""(?:```\w*\s*)?(?:\{\s*"\w+"\s*:\s*)?\[(.*)\][\s}`]*""", re.DOTALL)
_ENTRY = re.compile(r"\{[^{}]*\}")
_ENTRY_ID = re.compile(r"""["'](?:(?:doc|document|chunk)_)?id["']\s*:\s*([^,}]{1,80})""", re.IGNORECASE)
_ENTRY_WHY = re.compile(r'"(?:justification|reason|why)"\s*:\s*"((?:[^"\\]|\\.)*)"', re.IGNORECASE)
_NONE = re.compile(r"<None\s*/?>|\A\W{0,9}(?:none|nothing|n/a|\[\s*\])\W{0,9}\Z", re.IGNORECASE)
_NOTHING_FOUND = re.compile(
    r"(?:\b(?:no|none|nothing|not|neither|unable|cannot|failed)\b|n['’]t\b)[^.!?]{0,80}?"
    r"\b(?:find|found|locate|relevant|match|documents?|evidence|results?|bears?|information|contain|mention|cover|corpus)"
    r"|\b(?:found|find|returned|yielded|holds?|contains?|has)\s+(?:no|nothing)\b",
    re.IGNORECASE,
)
_NAMED = re.compile(r"\d_\d|\b(?:doc|document|chunk|id)s?[\s_#:=*-]{0,5}\d", re.IGNORECASE)


def ranking(final: str, analysis: str, run: Run | None, repairs: Repairs) -> list[Citation]:
    """What the final message says goes. The analysis counts only where that message settles nothing."""
    if cited := _blocks(final, repairs) or _listed(final, repairs):
        return cited
    if _NONE.search(final):
        return []
    if _names_a_document(final, run):
        raise Unusable(facts.FAULT_BAD_ANSWER)
    if _NOTHING_FOUND.search(final) and (run is None or any(run.calls())):
        repairs.add(facts.REPAIR_ANSWER_FORM)
        return []
    if final.startswith(("{", "[")):
        raise Unusable(facts.FAULT_NO_RECIPIENT)
    if cited := _blocks(analysis, repairs):
        repairs.add(facts.REPAIR_ANSWER_IN_ANALYSIS)
        return cited
    raise Unusable(facts.FAULT_BAD_ANSWER if final else facts.FAULT_NO_ACTION)


def _blocks(text: str, repairs: Repairs) -> list[Citation]:
    """An id that names nothing is kept, to be recorded and dropped, unless no block has anything better."""
    parts, cited = _BLOCK.split(text), []
    for quoted, block in zip(parts[1::2], parts[2::2], strict=True):
        written, why = quoted.strip(" \"'“‘"), _JUSTIFICATION.search(block)
        if (ids := ids_in(written)) and ids != [written]:
            repairs.add(facts.REPAIR_ID)
        cited += [
            Citation(id=id_, justification=why[1].strip() if why else "") for id_ in ids or [written[:80]]
        ]
    if cited and not any(ids_in(citation.id) for citation in cited):
        raise Unusable(facts.FAULT_BAD_ANSWER)
    return cited


def _listed(final: str, repairs: Repairs) -> list[Citation]:
    """A JSON list of ids, or of objects that each have one."""
    if not (listed := _LIST.fullmatch(final)):
        return []
    cited = [Citation(id=id_) for id_ in ids_in(listed[1])]
    for entry in () if cited else _ENTRY.findall(listed[1]):
        written, why = _ENTRY_ID.search(entry), _ENTRY_WHY.search(entry)
        if not (ids := ids_in(written[1]) if written else []):
            return []
        cited += [Citation(id=id_, justification=why[1] if why else "") for id_ in ids]
    repairs.update([facts.REPAIR_ANSWER_FORM] if cited else [])
    return cited


def _names_a_document(final: str, run: Run | None) -> bool:
    seen = set(map(document_of, run.seen)) if run else set()
    return bool(_NAMED.search(final) or seen.intersection(re.findall(r"\b\d+\b", final)))
