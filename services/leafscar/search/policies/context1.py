"""Context-1, in Harmony token ids over vLLM's completions API."""

import orjson

from leafscar.harness import tokens
from leafscar.harness.completions import parse_completion
from leafscar.search.policies.base import Question
from leafscar.search.policies.endpoint import PolicyServer
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_HARMONY, ModelResponded

CONTEXT_1 = "chromadb/context-1"


class Context1:
    """Sends and reads ids, never text: through text, `<|end|>` in a passage would become a control token."""

    prompt_format = PROMPT_FORMAT_HARMONY

    def __init__(self, endpoint: PolicyServer) -> None:
        self._endpoint = endpoint
        self.model = endpoint.model

    async def respond(self, question: Question) -> ModelResponded:
        sampling = question.run.started.sampling
        body = {
            "model": await self._endpoint.served_name(),
            "prompt": list(question.prompt.tokens),
            "max_tokens": question.run.turns[-1].prompt.max_new_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": sampling.seed,
            "stop_token_ids": [tokens.RETURN, tokens.CALL],
            "return_token_ids": True,
            "cache_salt": question.cache_salt,
        }
        reply, choice = await self._endpoint.complete("completions", orjson.dumps(body), question)
        ids = choice.get("token_ids")
        if not isinstance(ids, list) or not all(type(each) is int and 0 <= each < 2**32 for each in ids):
            raise self._endpoint.misunderstood(
                "no token ids", "The context-1 policy needs vLLM; for other servers use the chat policy."
            )
        return await self._endpoint.annotate(parse_completion(ids, question.run), reply)
