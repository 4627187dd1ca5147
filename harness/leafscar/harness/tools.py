"""The contract of the four tools: names, arguments and limits."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.harness.state import Call, Run, document_of
from leafscar.harness.tokens import well_formed
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Chunk, Degradation, Gap, GlossaryMatch

TOOLS = {
    "search_corpus": facts.TOOL_SEARCH_CORPUS,
    "grep_corpus": facts.TOOL_GREP_CORPUS,
    "read_document": facts.TOOL_READ_DOCUMENT,
    "prune_chunks": facts.TOOL_PRUNE_CHUNKS,
}
ARGUMENTS = {
    "search_corpus": "query",
    "grep_corpus": "pattern",
    "read_document": "doc_id",
    "prune_chunks": "chunk_ids",
}
PARALLEL = "multi_tool_use"

SEARCH_HITS = 10
EXCERPT_HITS = 16
"""The most hits when they are excerpts of long documents. A model expects ten hits, so it never gets these."""
GREP_HITS = 5
RESULT_TOKENS = 4096
MAX_CALLS = 16
MAX_QUERY_CHARACTERS = 16_000


@dataclass(frozen=True)
class Search:
    query: str


@dataclass(frozen=True)
class Grep:
    pattern: str


@dataclass(frozen=True)
class Read:
    document: str


@dataclass(frozen=True)
class Prune:
    ids: tuple[str, ...]


@dataclass(frozen=True)
class Invalid:
    """A call that cannot be served. The policy is told why, and the run goes on."""

    message: str


@dataclass(frozen=True, slots=True)
class Candidate:
    chunk: Chunk
    lexical_rank: int = 0
    dense_rank: int = 0
    rerank_score: float | None = None


@dataclass(frozen=True)
class Focus:
    """The documents that a query names."""

    versions: tuple[int, ...]
    names: tuple[str, ...]
    """For each document, the words of the query that most clearly named it."""
    rest: str
    """The rest of the query, which is searched for in those documents."""
    namesakes: tuple[int, ...] = ()
    """Other documents that share one of those names and fit less well, such as a company's reports for other years."""
    parties: tuple[tuple[int, ...], ...] = ()
    """The versions again, by the party that each is of."""
    other_years: tuple[int, ...] = ()
    """The documents' years, if the query names years and they are all of others."""
    is_sure: bool = False
    """Their files are named for the party."""


@dataclass(frozen=True)
class Found:
    """What retrieval proposes for a call, before deduplication and the budget."""

    candidates: Sequence[Candidate]
    """Best first."""
    echoes: Sequence[facts.Echo] = ()
    degradations: Sequence[Degradation.ValueType] = ()
    focus: Focus | None = None
    glossary: Sequence[GlossaryMatch] = ()
    glossary_version: int = 0
    gaps: Sequence[Gap] = ()


def most_hits(run: Run) -> int:
    return SEARCH_HITS if run.started.model or run.started.policy == "external" else EXCERPT_HITS


def intent(call: Call) -> Search | Grep | Read | Prune | Invalid:
    """What a call asks for."""
    if call.name not in TOOLS:
        return Invalid(f"there is no tool {call.name[:80]!r}. The tools are {', '.join(TOOLS)}.")
    arguments, key = json.loads(call.arguments), ARGUMENTS[call.name]
    value = arguments.get(key)
    if call.tool == facts.TOOL_READ_DOCUMENT and value is None:
        value = arguments.get("id")
    if call.tool == facts.TOOL_PRUNE_CHUNKS:
        ids = value if isinstance(value, list) else [value]
        if all(map(_text, ids)):
            return Prune(tuple(_text(id_).strip() for id_ in ids))
        return Invalid(f"{call.name} needs {key}, a list of ids.")
    text = _text(value)
    if not text.strip():
        return Invalid(f"{call.name} needs {key}, a string that is not empty.")
    if len(text) > MAX_QUERY_CHARACTERS:
        return Invalid(f"{key} may have at most {MAX_QUERY_CHARACTERS} characters.")
    if call.tool == facts.TOOL_READ_DOCUMENT:
        return Read(document_of(text.strip()))
    return Search(text) if call.tool == facts.TOOL_SEARCH_CORPUS else Grep(text)


def _text(value: object) -> str:
    """Models write ids as numbers too, and protobuf's Struct makes every number a float."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return well_formed(str(value)) if type(value) in (str, int) else ""
