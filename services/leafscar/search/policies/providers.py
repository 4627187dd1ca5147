"""Each chat provider's dialect. A run records its dialect, so old runs replay whatever changes here."""

import json
import re
from collections.abc import Mapping
from typing import Literal

from yarl import URL

from leafscar.harness.render2.chat import PLAIN
from leafscar.search.models.endpoint import is_azure
from leafscar.v1.run_facts_pb2 import ChatDialect

Provider = Literal["openai", "azure", "anthropic", "gemini", "ollama", "other"]

HOSTED = ("openai", "azure", "anthropic", "gemini")
_HOSTS: Mapping[str, Provider] = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
}
_MODELS: Mapping[str, Provider] = {r"gpt-\d|o\d(-|$)": "openai", "claude": "anthropic", "gemini": "gemini"}
_OLLAMAS_PORT = 11434
_SAMPLING = ("temperature", "top_p", "seed")
# In the chat API, these take no tools while they reason.
_TOOLS_OR_THINKING = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_ROOM_TO_THINK = 16_384  # A reasoning model's hidden thinking counts towards its reply's length.


def provider_of(url: str, model: str) -> Provider:
    """Infers the provider from the URL or, behind a gateway, from the model's name."""
    parsed, name = URL(url), model.rpartition("/")[2].lower()
    if is_azure(parsed):
        return "azure"
    if parsed.port == _OLLAMAS_PORT:
        return "ollama"
    named = (provider for pattern, provider in _MODELS.items() if re.match(pattern, name))
    return _HOSTS.get(parsed.host or "") or next(named, "other")


def dialect_of(provider: Provider, model: str, fields: Mapping[str, object]) -> ChatDialect:
    """`fields` come from the operator, and override the rest."""
    length, most, refused = PLAIN.length_field, PLAIN.max_output_tokens, tuple[str, ...]()
    match provider:
        case "openai" | "azure" if re.search(r"gpt-[34]", model):
            length = "max_completion_tokens"
        case "openai" | "azure":
            length, most, refused = "max_completion_tokens", _ROOM_TO_THINK, _SAMPLING
        case "anthropic":  # While it thinks, a tool cannot be forced on it.
            most, refused = _ROOM_TO_THINK, (*_SAMPLING, "tool_choice")
        case "gemini":
            most, refused = _ROOM_TO_THINK, ("seed",)
    effort = {"reasoning_effort": "none"} if _TOOLS_OR_THINKING.search(model) else {}
    changes = {**dict.fromkeys(refused), **effort, **fields}
    return ChatDialect(
        length_field=length, max_output_tokens=most, fields=json.dumps(changes) if changes else ""
    )
