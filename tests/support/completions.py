"""Well-formed completions, spelled as Context-1 writes them."""

import json


def calls(*uses, thought="Thinking."):
    """One turn's calls, each a (tool, arguments) pair."""
    name, arguments = uses[0]
    if len(uses) > 1:
        entries = [{"tool_name": tool, "parameters": parameters} for tool, parameters in uses]
        name, arguments = "multi_tool_use", {"tool_calls": entries}
    return (
        f"<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.{name} <|constrain|>json<|message|>{json.dumps(arguments)}<|call|>"
    )


def answer(*ids, thought="Enough."):
    blocks = "".join(
        f"<Document id={id_}><Justification>About {id_}.</Justification></Document>" for id_ in ids
    )
    return (
        f"<|channel|>analysis<|message|>{thought}<|end|>"
        f"<|start|>assistant<|channel|>final<|message|>{blocks or '<None/>'}<|return|>"
    )


def search(query):
    return "search_corpus", {"query": query}


def grep(pattern):
    return "grep_corpus", {"pattern": pattern}


def read(document):
    return "read_document", {"doc_id": document}


def prune(*ids):
    return "prune_chunks", {"chunk_ids": list(ids)}
