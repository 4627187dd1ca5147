"""The default sentences that a model reads, and how an operator's file replaces them."""

import re
from collections.abc import Iterator, Mapping

from leafscar.v1.run_facts_pb2 import Wording

_TASK = """\
You find evidence for another agent. You do not answer the query yourself: you search a corpus and hand \
back the documents that the other agent needs in order to answer it.

<query>
{query}
</query>

How to work:
1. Split the query into the separate facts that an answer depends on.
2. Search for them from several different angles, in parallel. Vary the wording; do not repeat a search.
3. After each round, weigh three things: what you now know, what is still missing, and which chunks are \
of no use. Follow new names, codes and dates with further searches.
4. Your context is limited, and each round ends with your token usage. Prune the chunks that are of no \
use before the budget runs out. A pruned chunk does not come back.
5. Stop when you hold evidence for every fact, or when searching finds nothing new.

Then give up to 30 documents, the most useful first, each in this form and with nothing else around them:

<Document id=ID>
<Justification>
One to three sentences on what this document establishes.
</Justification>
</Document>

If nothing in the corpus bears on the query, write <None/> instead."""

DEFAULT = Wording(
    task=_TASK,
    over_budget="[Token usage: {used}/{soft}] You are over your budget. "
    "Either prune the chunks that you do not need, or give your final list now.",
    rejected="Error: the context is full ({used}/{soft} tokens). Call prune_chunks or give your final list.",
    retry="Your last message could not be used: {problem}. Call a tool, or give your final list.",
    tools={
        "search_corpus.about": "Searches the corpus by keywords and by meaning, and returns the best "
        "chunks that you have not seen yet.",
        "search_corpus.query": "What to look for.",
        "grep_corpus.about": "Returns up to five chunks that match a regular expression. "
        "Use it for exact names, codes and numbers.",
        "grep_corpus.pattern": "The regular expression. Case is ignored.",
        "read_document.about": "Returns a whole document, or the best parts of a long one.",
        "read_document.doc_id": "The id of the document, or of one of its chunks.",
        "multi_tool_use.about": "Makes several tool calls in parallel.",
        "multi_tool_use.tool_calls": "The calls, each with a tool_name and its parameters.",
        "prune_chunks.about": "Removes chunks from your context to free tokens. "
        "A document id removes all of that document's chunks.",
    },
)


class WordingError(ValueError):
    """A wording file is not shaped as it should be."""


def parse_wording(file: object) -> Wording:
    """The wording in a parsed JSON file. What the file leaves out keeps its default."""
    wording = Wording()
    wording.CopyFrom(DEFAULT)
    for key, text in _entries(file, ""):
        tool_key = key.removeprefix("tools.")
        if key in ("task", "over_budget", "rejected", "retry"):
            setattr(wording, key, text)
        elif tool_key != key and (tool_key in DEFAULT.tools or tool_key == "prune_chunks.chunk_ids"):
            wording.tools[tool_key] = text
        else:
            raise WordingError(f"{key!r} is not a part of the wording")
    if "{query}" not in wording.task:
        raise WordingError("'task' must hold {query}")
    return wording


def fill(template: str, **values: object) -> str:
    """Like `str.format`, but any other braces are text."""
    return re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], name[0])), template)


def _entries(node: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _entries(child, f"{path}.{key}" if path else key)
    elif isinstance(node, str) and path:
        yield path, node
    else:
        raise WordingError(f"{path!r} must be a string" if path else "the file must hold a JSON object")
