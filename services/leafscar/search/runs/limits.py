"""What the operator allows a run, and how a request may tighten it."""

import secrets
from dataclasses import dataclass

from leafscar.errors import InvalidArgument
from leafscar.v1.common_pb2 import Budget, Sampling


@dataclass(frozen=True)
class Limits:
    budget: Budget
    sampling: Sampling
    max_runs: int
    """The most runs that one replica executes at once."""
    max_queued: int
    max_runs_per_caller: int
    lease_seconds: float
    max_takeovers: int
    model_attempts: int
    tool_attempts: int
    retry_seconds: float
    """The first pause before another attempt. Each is twice the last."""

    @property
    def kept_runs(self) -> int:
        """The last slots of a replica, which are kept for whoever has no run there yet."""
        return self.max_runs // 8

    def budget_for(self, asked: Budget) -> Budget:
        budget = Budget()
        for field in Budget.DESCRIPTOR.fields:
            limit, wanted = getattr(self.budget, field.name), getattr(asked, field.name)
            if wanted > limit > 0:
                raise InvalidArgument(f"budget.{field.name} may be lowered, but not raised above {limit}.")
            setattr(budget, field.name, wanted or limit)
        # A smaller window scales down the thresholds that the request does not set.
        shrink = budget.window / self.budget.window
        budget.reject = asked.reject or max(int(budget.reject * shrink), min(asked.soft, budget.window))
        budget.soft = asked.soft or min(int(budget.soft * shrink), budget.reject)
        if not budget.soft <= budget.reject <= budget.window:
            raise InvalidArgument("A budget needs soft <= reject <= window.")
        return budget

    def sampling_for(self, asked: Sampling) -> Sampling:
        sampling = Sampling(seed=secrets.randbelow(2**31))
        sampling.MergeFrom(self.sampling)
        sampling.MergeFrom(asked)
        if not 0 <= sampling.temperature <= self.sampling.temperature:
            raise InvalidArgument(f"The temperature must be from 0 to {self.sampling.temperature}.")
        if not 0 < sampling.top_p <= self.sampling.top_p:
            raise InvalidArgument(f"top_p must be above 0 and at most {self.sampling.top_p}.")
        if not 0 <= sampling.seed < 2**62:
            raise InvalidArgument("The seed must be from 0 up to 2^62.")
        return sampling

    def pause(self, attempts: int) -> float:
        return self.retry_seconds * (1 << min(attempts - 1, 4))
