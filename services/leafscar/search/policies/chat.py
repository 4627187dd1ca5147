"""Any tool-calling model behind an OpenAI-compatible chat API."""

import json
from collections.abc import Mapping

from leafscar.harness.completions import parse_chat_message
from leafscar.harness.wording import PASSAGES_ARE_DATA
from leafscar.search.policies.base import Question
from leafscar.search.policies.endpoint import PolicyServer
from leafscar.search.policies.providers import dialect_of
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_CHAT, ModelResponded, RunStarted


class ChatPolicy:
    """Sends the harness's request byte for byte, so that replay gives back exactly what was sent."""

    prompt_format = PROMPT_FORMAT_CHAT

    def __init__(self, endpoint: PolicyServer, fields: Mapping[str, object] | None = None) -> None:
        self._endpoint = endpoint
        self.model = endpoint.model
        self._dialect = dialect_of(endpoint.provider, endpoint.model, fields or {})

    def describe(self, started: RunStarted) -> None:
        """Records the dialect and the warning about passages, and clears the sampling fields that the dialect omits."""
        started.content.dialect.CopyFrom(self._dialect)
        started.content.wording.task += f"\n\n{PASSAGES_ARE_DATA}"
        for name in json.loads(self._dialect.fields or "{}").keys() & {"temperature", "top_p", "seed"}:
            started.sampling.ClearField(name)

    async def respond(self, question: Question) -> ModelResponded:
        reply, choice = await self._endpoint.complete("chat/completions", question.prompt.body, question)
        if not isinstance(message := choice.get("message"), dict):
            raise self._endpoint.misunderstood("no message")
        response = parse_chat_message(
            message, cut_off=choice.get("finish_reason") == "length", run=question.run
        )
        return await self._endpoint.annotate(response, reply)
