"""The contract of the four tools: names, arguments and limits."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from leafscar.harness.state import Call, Run, document_of, index_of
from leafscar.harness.tokens import well_formed
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Chunk, Degradation, Gap, GlossaryMatch, Indexed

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
MOST_AROUND = 10
RESULT_TOKENS = 4096
MAX_CALLS = 16
MAX_QUERY_CHARACTERS = 16_000
_CHUNK_ID = re.compile(r"[0-9]+_[0-9]{1,9}")


@dataclass(frozen=True)
class Search:
    query: str


@dataclass(frozen=True)
class Grep:
    pattern: str


@dataclass(frozen=True)
class Around:
    chunk: int
    each_side: int

    def among(self, first: int) -> range:
        """The chunks' indexes. A reindex numbers a document's new chunks from `first`, after its old ones."""
        low, high = self.chunk - self.each_side, self.chunk + self.each_side + 1
        return range(max(low, first), high) if self.chunk >= first else range(max(low, 0), min(high, first))


@dataclass(frozen=True)
class Read:
    document: str
    around: Around | None = None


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
    is_in_hand: bool = False
    """The query names nothing: these are the documents that its conversation is about."""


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
    indexed: Sequence[Indexed] = ()
    """Set if it differs from what the run began with."""


def most_hits(run: Run) -> int:
    return SEARCH_HITS if run.started.model or run.started.policy == "external" else EXCERPT_HITS


def showable(ranked: Iterator[Chunk]) -> Iterator[Chunk]:
    """The hits that a search may show. Beyond the usual number, it shows only excerpts."""
    yield from islice(ranked, SEARCH_HITS)
    yield from takewhile(lambda chunk: chunk.passage.excerpt, ranked)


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
        return _read(text.strip(), _text(arguments.get("around")))
    return Search(text) if call.tool == facts.TOOL_SEARCH_CORPUS else Grep(text)


def _read(id_: str, around: str) -> Read | Invalid:
    if not around:
        return Read(document_of(id_))
    if not (_CHUNK_ID.fullmatch(id_) and around in map(str, range(MOST_AROUND + 1))):
        return Invalid(f"around is a number of chunks up to {MOST_AROUND}, and needs a chunk's id as doc_id.")
    return Read(document_of(id_), Around(index_of(id_), int(around)))


def _text(value: object) -> str:
    """Models write ids as numbers too, and protobuf's Struct makes every number a float."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return well_formed(str(value)) if type(value) in (str, int) else ""
