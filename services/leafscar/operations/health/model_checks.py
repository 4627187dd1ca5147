"""`doctor`'s checks of a policy's model: its name, its window, and two real turns."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from leafscar.harness import render2
from leafscar.harness.fold import apply, fold
from leafscar.harness.prompts import Renderer, issue
from leafscar.harness.results import settle
from leafscar.harness.state import Run
from leafscar.harness.tools import Candidate, Found
from leafscar.harness.usage import explain_cut, was_cut
from leafscar.operations import clients
from leafscar.operations.settings import Settings, reveal
from leafscar.record.format import short_id
from leafscar.search.models.refusals import Refused
from leafscar.search.policies.base import Policy, Question
from leafscar.search.policies.chat import ChatPolicy
from leafscar.search.policies.endpoint import PolicyServer
from leafscar.search.policies.providers import HOSTED
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Budget, Chunk, Passage, Sampling
from leafscar.v1.events_pb2 import Event

_QUERY = "Who audited the supplier of the payments system, and what did they find?"
_MINUTES = Passage(text="The committee met, and read the minutes of its last meeting. " * 30)
_FOUND = Found([Candidate(Chunk(id=f"{n}_0", tokens=400, passage=_MINUTES)) for n in range(1, 11)])
"""A full result, which takes the second prompt past the 4,096 tokens that some servers keep by default."""
_SEEDS = 3  # Even a sound model breaks its format now and then.


@dataclass
class CheckFailed(Exception):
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
        for name, endpoint in clients.endpoints(settings).items():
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
        if (listed := await self._listed()) is None:
            return f"{self.endpoint.model}, with LEAFSCAR_CHAT_PROVIDER={self.endpoint.provider}"
        name = await self.endpoint.served_name()
        if (
            name := next((each for each in (name, *self.endpoint.names) if each in listed), name)
        ) not in listed:
            variable = "LEAFSCAR_CHAT_MODEL" if self.chat else "LEAFSCAR_MODEL_NAME"
            serves = ", ".join(list(listed)[:10]) or "nothing"
            raise CheckFailed(f"The server has no {name}. It serves {serves}.", f"Set {variable} to match.")
        return f"{name} ({root})" if (root := listed[name].get("root", name)) != name else name

    async def window(self) -> str:
        match (await self._listed() or {}).get(await self.endpoint.served_name()):
            case {"max_model_len": int(window)} | {"meta": {"n_ctx": int(window)}}:  # vLLM, and llama.cpp.
                self._check_window(window)
                return f"{window:,} tokens"
        return f"The server does not say. It needs {self.settings.budget_window:,} tokens."

    async def turn(self) -> str:
        """The second turn shows whether the server accepts its own tool call back, and reads all of a longer prompt."""
        policy = clients.policy(self.settings, "chat" if self.chat else "context-1", self.endpoint)
        for seed in range(_SEEDS):
            started = self._started(policy, seed)
            run, renderer = (
                fold([Event(stream=f"doctor/{short_id()}", run_started=started)]),
                Renderer(started),
            )
            run = await self._played(policy, run, renderer)
            if calls := run.pending:
                for call in calls:
                    run = settle(run, call, _FOUND, renderer).run
                await self._played(policy, run, renderer)
                ids = "" if self.chat else "returned token ids and "
                return f"It {ids}called {calls[0].name}, and took the result in a second turn."
        remedy = (
            "Use a model and a server that can call tools."
            if self.chat
            else "Check that it serves Context-1."
        )
        raise CheckFailed(f"It called no tool in {_SEEDS} tries.", remedy)

    async def _listed(self) -> Mapping[str, Mapping[str, object]] | None:
        """A gateway may list no models, and hosted providers omit aliases. The test turns then check the name."""
        with suppress(*([Refused] if self.chat else [])):
            return None if self.endpoint.provider in HOSTED else await self.endpoint.models()
        return None

    async def _played(self, policy: Policy, run: Run, renderer: Renderer) -> Run:
        if (prompt := issue(run, renderer)) is None:
            raise CheckFailed(
                f"The prompt of turn {len(run.turns) + 1} fills the window.", "Raise LEAFSCAR_BUDGET_WINDOW."
            )
        run = apply(run, Event(prompt_issued=prompt))
        try:
            response = await policy.respond(Question(run, renderer.prompt(run), cache_salt="doctor"))
        except Refused as refused:  # The prompt is ours, so the server's words are safe to show.
            key = reveal(self.settings.chat_api_key if self.chat else self.settings.model_api_key)
            said = refused.detail.replace(key, "[key]") if key else refused.detail
            fields = " LEAFSCAR_CHAT_FIELDS changes a request's fields." if self.chat else ""
            raise CheckFailed(
                f"The server refused turn {prompt.turn}: {said[:400]}", f"Fix what it reports.{fields}"
            ) from None
        if response.served.window:
            self._check_window(response.served.window)
        if was_cut(run, response):
            detail, _, remedy = explain_cut(prompt, response).partition(". ")
            raise CheckFailed(f"{detail}.", remedy)
        return apply(run, Event(model_responded=response))

    def _check_window(self, window: int) -> None:
        if window < (needed := self.settings.budget_window):
            longer = " (OLLAMA_CONTEXT_LENGTH)" if self.endpoint.provider == "ollama" else ""
            raise CheckFailed(
                f"The server takes {window:,} tokens, and a run may use {needed:,}.",
                f"Serve it with a longer window{longer}, or lower LEAFSCAR_BUDGET_WINDOW, _REJECT and _SOFT.",
            )

    def _started(self, policy: Policy, seed: int) -> facts.RunStarted:
        settings = self.settings
        started = facts.RunStarted(
            model=policy.model,
            prompt_format=policy.prompt_format,
            render_version=render2.VERSION,
            date=datetime.now(UTC).date().isoformat(),
            budget=Budget(
                soft=settings.budget_soft, reject=settings.budget_reject, window=settings.budget_window
            ),
            sampling=Sampling(temperature=settings.temperature, top_p=settings.top_p, seed=seed),
            content=facts.RunStarted.Content(query=_QUERY, wording=clients.wording_of(settings)),
        )
        if isinstance(policy, ChatPolicy):
            policy.describe(started)
        return started
