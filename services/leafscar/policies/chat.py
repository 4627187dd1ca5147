"""Any tool-calling model behind an OpenAI-compatible chat API."""

from leafscar.harness.completions import parse_chat_message
from leafscar.policies.base import Question
from leafscar.policies.endpoint import PolicyServer
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_CHAT, ModelResponded


class ChatPolicy:
    """Sends the harness's request byte for byte, so that replay gives back exactly what was sent."""

    prompt_format = PROMPT_FORMAT_CHAT

    def __init__(self, endpoint: PolicyServer) -> None:
        self._endpoint = endpoint
        self.model = endpoint.model

    async def respond(self, question: Question) -> ModelResponded:
        reply, choice = await self._endpoint.complete("chat/completions", question.prompt.body, question)
        if not isinstance(message := choice.get("message"), dict):
            raise self._endpoint.misunderstood("no message")
        response = parse_chat_message(message, cut_off=choice.get("finish_reason") == "length")
        return await self._endpoint.annotate(response, reply)
