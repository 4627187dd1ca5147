"""The service keeps to the rule model. `make test-rules` runs the long tests, and TEST_SEED varies them."""

import os
from collections import Counter

import pytest

from tests.rules.faults import FAULTS
from tests.rules.machine import RULES, Firm

SEED = int(os.environ.get("TEST_SEED", "1"))
LENGTH = 100


@pytest.fixture
def steps():
    """How many have been taken, by kind."""
    taken = Counter()
    yield taken
    print(f"\n{taken.total():,} steps:", dict(taken.most_common()))


@pytest.fixture
def drive(postgres, opensearch_url, embedder, long_ago, steps):
    async def run(sequences, length=LENGTH):
        for seed in range(SEED * 1000, SEED * 1000 + sequences):
            taken = []
            try:
                await Firm((postgres, opensearch_url, embedder), long_ago, seed).live(length, taken)
            except Exception as error:
                error.add_note("\n  ".join([f"Sequence {seed} took these steps:", *map(str, taken)]))
                raise
            finally:
                steps.update(name for name, _ in taken)

    return run


async def test_a_short_run_keeps_to_the_rules(drive, steps):
    await drive(2, length=50)
    assert len(steps) > len(RULES) / 2


@pytest.mark.rules
async def test_10_000_steps_keep_to_the_rules(drive, steps):
    await drive(10_000 // LENGTH)
    assert set(steps) == {rule.method.__name__ for rule in RULES}


@pytest.mark.rules
@pytest.mark.parametrize("put_back", FAULTS)
async def test_the_model_finds_a_fault_that_is_put_back(drive, monkeypatch, put_back):
    put_back(monkeypatch)
    with pytest.raises(AssertionError) as found:
        await drive(10_000 // LENGTH)
    print(str(found.value).partition("\n")[0])
