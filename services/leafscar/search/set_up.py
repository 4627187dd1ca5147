"""What decides a replica's searches, and the candidate that a backtest may try in its place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Protocol

from leafscar.errors import FailedPrecondition
from leafscar.harness.state import Call, Run
from leafscar.harness.tools import Found, Invalid
from leafscar.harness.wording import without_prompt
from leafscar.ledger.releases import CODE_VERSION
from leafscar.search.policies.base import Policies
from leafscar.search.policies.chat import ChatPolicy
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE, RunStarted, Wording

EXTERNAL = "external"
"""The policy of a run that its caller drives."""


class Tools(Protocol):
    @property
    def reranker(self) -> str: ...

    async def fetch(
        self, run: Run, calls: Sequence[Call], clearance: Sequence[str]
    ) -> list[Found | Invalid]: ...


@dataclass(frozen=True)
class SetUp:
    policies: Policies
    wording: Wording
    tools: Tools
    embedder: str
    embedder_source: str
    """The name or folder of a local embedder, whose own name is only a hash."""
    own_policy: str = ""
    """Of a candidate that has a model: that model's policy."""

    @cached_property
    def parts(self) -> dict[str, str]:
        """As the history of changes names them."""
        models = {f"{name} model": policy.model for name, policy in self.policies.by_name.items()}
        parts = {"release": CODE_VERSION, "default policy": self.policies.default, **models}
        parts |= {"wording": self._digest, "embedder": self.embedder, "reranker": self.tools.reranker}
        parts["embedder source"] = self.embedder_source
        return {part: value for part, value in parts.items() if value}

    def describe(self, started: RunStarted, name: str) -> None:
        """Has a run's first event say that this set-up decides it, with the policy of that name."""
        policy = None if name == EXTERNAL else self.policies.named(name)
        started.policy, started.model = name, policy.model if policy else ""
        started.prompt_format = policy.prompt_format if policy else PROMPT_FORMAT_STATE
        started.reranker, started.code_version = self.tools.reranker, CODE_VERSION
        is_read = bool(started.model) or started.prompt_format != PROMPT_FORMAT_STATE
        started.wording = self._digest if is_read else ""
        started.content.wording.CopyFrom(self.wording if is_read else self._without_prompt)
        if isinstance(policy, ChatPolicy):
            policy.describe(started)

    @cached_property
    def _digest(self) -> str:
        return sha256(self.wording.SerializeToString(deterministic=True)).hexdigest()[:12]

    @cached_property
    def _without_prompt(self) -> Wording:
        return without_prompt(self.wording)


@dataclass(frozen=True)
class SetUps:
    present: SetUp
    candidate: SetUp | None

    def chosen(self, *, candidate: bool) -> SetUp:
        if not candidate:
            return self.present
        if not self.candidate:
            raise FailedPrecondition(
                "The service has no candidate. Start it with LEAFSCAR_CANDIDATE_* set, on every replica."
            )
        return self.candidate
