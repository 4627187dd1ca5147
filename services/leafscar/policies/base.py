"""The seam between the run loop and whatever decides."""

from dataclasses import dataclass
from typing import Protocol

from leafscar.harness.prompts import Prompt
from leafscar.harness.state import Run
from leafscar.v1.run_facts_pb2 import ModelResponded, PromptFormat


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
