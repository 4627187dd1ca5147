"""The service keeps to the rule model. `make test-rules` runs the long tests."""

import asyncio
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.rules.machine import Firm

SEED = int(os.environ.get("TEST_SEED", "1"))


@pytest.fixture
def drive(postgres, opensearch_url, embedder, long_ago):
    """Runs seeded sequences until they have taken so many steps, and returns how many of each kind."""

    async def run(wanted, length=50):
        loop, steps = asyncio.get_running_loop(), Counter()
        how = settings(
            max_examples=6,
            stateful_step_count=length,
            phases=[Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
        )
        for round_ in range(wanted):
            machine = seed(SEED * 100_000 + round_)(
                lambda: Firm(loop, (postgres, opensearch_url, embedder), long_ago, steps)
            )
            await asyncio.to_thread(run_state_machine_as_test, machine, settings=how)
            print(steps.total(), flush=True)
            if steps.total() >= wanted:
                return steps

    return run


async def test_a_short_run(drive):
    print(await drive(100, length=30))
