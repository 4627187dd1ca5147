"""The service keeps to the rule model. `make test-rules` runs the long tests, and TEST_SEED varies them."""

import asyncio
import os
from collections import Counter
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.rules.faults import FAULTS
from tests.rules.machine import Firm

SEED = int(os.environ.get("TEST_SEED", "1"))


@pytest.fixture
def steps():
    """How many have been taken, by kind."""
    taken = Counter()
    yield taken
    print(f"\n{taken.total():,} steps:", dict(taken.most_common()))


@pytest.fixture
def drive(postgres, opensearch_url, embedder, long_ago, steps):
    """Runs seeded sequences until they have taken so many steps in all."""

    async def run(wanted, length=50):
        loop, rounds = asyncio.get_running_loop(), count(SEED * 100_000)
        how = settings(
            max_examples=6,
            stateful_step_count=length,
            phases=[Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
            report_multiple_bugs=False,
        )
        while steps.total() < wanted:
            machine = seed(next(rounds))(
                lambda: Firm(loop, (postgres, opensearch_url, embedder), long_ago, steps)
            )
            await asyncio.to_thread(run_state_machine_as_test, machine, settings=how)

    return run


async def test_a_short_run_keeps_to_the_rules(drive, steps):
    await drive(80, length=20)
    assert len(steps) > 8


@pytest.mark.rules
async def test_10_000_steps_keep_to_the_rules(drive, steps):
    await drive(10_000)
    assert set(steps) == {rule.function.__name__ for rule in Firm.setup_state().rules}


@pytest.mark.rules
@pytest.mark.parametrize("put_back", FAULTS)
async def test_the_model_finds_a_fault_that_is_put_back(drive, monkeypatch, put_back):
    put_back(monkeypatch)
    with pytest.raises(AssertionError) as found:
        await drive(10_000)
    print(str(found.value).partition("\n")[0])
