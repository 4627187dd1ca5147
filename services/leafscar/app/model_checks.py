"""`doctor`'s checks of a policy's model: its name, its window, and one real turn."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from leafscar.app import parts
from leafscar.app.settings import Settings, reveal
from leafscar.harness.fold import apply, fold
from leafscar.harness.prompts import Renderer, issue
from leafscar.harness.view import RENDER_VERSION
from leafscar.models.endpoint import Refused
from leafscar.policies.base import Policy, Question
from leafscar.policies.chat import ChatPolicy
from leafscar.policies.context1 import Context1
from leafscar.policies.endpoint import PolicyServer
from leafscar.record.format import short_id
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Budget, Sampling
from leafscar.v1.events_pb2 import Event

_QUERY = "Who audited the supplier of the payments system, and what did they find?"
_SEEDS = 3  # Even a sound model breaks its format now and then.


@dataclass
class Ailing(Exception):
    """A check has failed."""

    detail: str
    remedy: str


@asynccontextmanager
async def model_checks(settings: Settings) -> AsyncIterator[list[dict[str, Callable[[], Awaitable[str]]]]]:
    """A chain of checks for each model that is set up."""

    async def absent() -> str:
        return "None is set, so the default policy is builtin. LEAFSCAR_MODEL_URL adds Context-1."

    async with AsyncExitStack() as stack:
        chains: list[dict[str, Callable[[], Awaitable[str]]]] = (
            [] if settings.model_url else [{"context-1": absent}]
        )
        for name, endpoint in parts.endpoints(settings).items():
            stack.push_async_callback(endpoint.close)
            model = _Model(settings, endpoint, chat=name == "chat")
            chains.append(
                {f"{name} name": model.name, f"{name} window": model.window, f"{name} turn": model.turn}
            )
        yield chains


@dataclass(frozen=True)
class _Model:
    settings: Settings
    endpoint: PolicyServer
    chat: bool

    async def name(self) -> str:
        listed, name = await self.endpoint.models(), await self.endpoint.served_name()
        if name not in listed:
            variable = "LEAFSCAR_CHAT_MODEL" if self.chat else "LEAFSCAR_MODEL_NAME"
            serves = ", ".join(list(listed)[:10]) or "nothing"
            raise Ailing(f"The server has no {name}. It serves {serves}.", f"Set {variable} to match.")
        return f"{name} ({root})" if (root := listed[name].get("root", name)) != name else name

    async def window(self) -> str:
        needed = self.settings.budget_window
        match (await self.endpoint.models()).get(await self.endpoint.served_name()):
            case {"max_model_len": int(window)} | {"meta": {"n_ctx": int(window)}}:  # vLLM, and llama.cpp.
                if window < needed:
                    raise Ailing(
                        f"The server takes {window:,} tokens, and a run may use {needed:,}.",
                        "Serve it with a longer window, or lower LEAFSCAR_BUDGET_WINDOW, _REJECT and _SOFT.",
                    )
                return f"{window:,} tokens"
        return f"The server does not say. It needs {needed:,} tokens."

    async def turn(self) -> str:
        policy: Policy = ChatPolicy(self.endpoint) if self.chat else Context1(self.endpoint)
        for seed in range(_SEEDS):
            try:
                response = await policy.respond(self._question(policy, seed))
            except Refused as refused:  # The prompt is ours, so the server's words are safe to show.
                key = reveal(self.settings.chat_api_key if self.chat else self.settings.model_api_key)
                said = refused.detail.replace(key, "[key]") if key else refused.detail
                raise Ailing(f"The server refused: {said[:400]}", "Mend what it names.") from None
            if any(response.tools):
                ids = "" if self.chat else f"returned {len(response.content.raw_token_ids)} token ids and "
                return f"It {ids}called {response.content.calls[0].name}."
        remedy = (
            "Use a model and a server that can call tools."
            if self.chat
            else "Check that it serves Context-1."
        )
        raise Ailing(f"It called no tool in {_SEEDS} tries.", remedy)

    def _question(self, policy: Policy, seed: int) -> Question:
        settings = self.settings
        started = facts.RunStarted(
            model=policy.model,
            prompt_format=policy.prompt_format,
            render_version=RENDER_VERSION,
            date=datetime.now(UTC).date().isoformat(),
            budget=Budget(
                soft=settings.budget_soft, reject=settings.budget_reject, window=settings.budget_window
            ),
            sampling=Sampling(temperature=settings.temperature, top_p=settings.top_p, seed=seed),
            content=facts.RunStarted.Content(query=_QUERY, wording=parts.wording_of(settings)),
        )
        run, renderer = fold([Event(stream=f"doctor/{short_id()}", run_started=started)]), Renderer(started)
        if (prompt := issue(run, renderer)) is None:
            raise Ailing("The first prompt alone fills the window.", "Raise LEAFSCAR_BUDGET_WINDOW.")
        run = apply(run, Event(prompt_issued=prompt))
        return Question(run, renderer.prompt(run), cache_salt="doctor")
