"""The seam between the run loop and whatever decides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from leafscar.harness.prompts import Prompt
from leafscar.harness.state import Run
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE, ModelResponded, PromptFormat


@dataclass(frozen=True)
class Question:
    """One turn, put to a policy. The prompt is on record already."""

    run: Run
    prompt: Prompt
    cache_salt: str
    """The same for one caller on one corpus, and for nobody else."""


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
    """A policy whose turns are fixed beforehand. It decides nothing from any text and is shown no passage,
    so its turns wait for no commit of their own."""

    prompt_format = PROMPT_FORMAT_STATE
    model = ""

    @abstractmethod
    def turn(self, number: int, query: str, live_ids: Sequence[str]) -> ModelResponded: ...
