"""The interface between the run loop and a policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.harness.prompts import Prompt
from leafscar.harness.state import Run
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE, ModelResponded, PromptFormat


@dataclass(frozen=True)
class Question:
    """One turn, put to a policy. The prompt is on record already."""

    run: Run
    prompt: Prompt
    cache_salt: str
    """The prefix cache's salt, unique to one caller on one corpus."""


class Policy(Protocol):
    @property
    def prompt_format(self) -> PromptFormat.ValueType: ...

    @property
    def model(self) -> str:
        """The name of its model; empty where it has none."""

    async def respond(self, question: Question) -> ModelResponded:
        """Makes one attempt. The run loop numbers the turn, records each attempt, and retries.

        Raises `Unavailable` where another attempt may succeed, and `FailedPrecondition` where none will.
        """


class Plan(ABC):
    """A policy that reads no passage's text, so its turns need no commit of their own."""

    prompt_format = PROMPT_FORMAT_STATE
    model = ""

    @abstractmethod
    def turn(self, run: Run) -> ModelResponded: ...


_SET_UP_BY = {"context-1": "LEAFSCAR_MODEL_URL", "chat": "LEAFSCAR_CHAT_URL and LEAFSCAR_CHAT_MODEL"}


@dataclass(frozen=True)
class Policies:
    """The policies that a replica has."""

    by_name: Mapping[str, Policy | Plan]

    @property
    def default(self) -> str:
        return "context-1" if "context-1" in self.by_name else "builtin"

    def named(self, name: str) -> Policy | Plan:
        if name in self.by_name:
            return self.by_name[name]
        if name in _SET_UP_BY:
            raise FailedPrecondition(
                f"The policy {name} is not set up. Start the service with {_SET_UP_BY[name]}."
            )
        raise InvalidArgument(f"There is no policy {name[:40]!r}. Use {', '.join(self.by_name)}.")
