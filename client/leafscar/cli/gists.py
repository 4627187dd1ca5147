"""An event in a few words, for a listing."""

import json

from google.protobuf.json_format import MessageToDict

from leafscar.cli.common import counted, missing_text, one_line
from leafscar.harness.names import phrase
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event


def fact_name(event: Event) -> str:
    """The fact's name as it appears in the stored record."""
    return str(Event.DESCRIPTOR.fields_by_name[event.WhichOneof("fact") or "format"].json_name)


def gist(event: Event) -> str:
    text, missing = one_line(_gist(event), 200), missing_text(event)
    return f"{text} [{missing}]" if missing else text


def _gist(event: Event) -> str:
    match event.WhichOneof("fact"):
        case "run_started":
            started = event.run_started
            return f"{started.policy} for {event.actor_name}, corpus version {started.corpus_version}"
        case "conversation_recalled":
            recalled = event.conversation_recalled
            return f"{counted(len(recalled.content.questions), 'question')}, {len(recalled.in_hand)} in hand"
        case "prompt_issued":
            return f"turn {event.prompt_issued.turn}, {counted(event.prompt_issued.prompt_tokens, 'token')}"
        case "model_responded" if event.model_responded.fault:
            return f"unusable: {phrase(facts.Fault, event.model_responded.fault)}"
        case "model_responded":
            return (
                counted(len(event.model_responded.tools), "call")
                if event.model_responded.tools
                else "the answer"
            )
        case "tool_call_started":
            call = event.tool_call_started
            return f"{phrase(facts.Tool, call.tool)}, attempt {call.attempt}"
        case "tool_call_finished" if event.tool_call_finished.candidates:
            result = event.tool_call_finished
            return f"{len(result.shown)} shown of {counted(len(result.candidates), 'candidate')}"
        case "tool_call_finished":
            return phrase(facts.Outcome, event.tool_call_finished.outcome)
        case "chunks_pruned":
            pruned = event.chunks_pruned
            return (
                f"{counted(len(pruned.chunks), 'tombstone')}, {counted(pruned.tokens_freed, 'token')} freed"
            )
        case "run_completed":
            return counted(len(event.run_completed.results), "result")
        case "run_failed":
            return f"{phrase(common.Failure, event.run_failed.failure)}. {event.run_failed.content.message}"
        case fact:
            fields = MessageToDict(getattr(event, fact)) if fact else {}
            readable = fields.pop("content", {}) | {k: v for k, v in fields.items() if not k.endswith("Key")}
            return f"{json.dumps(readable, ensure_ascii=False)} by {event.actor_name or event.actor}"
