"""The service keeps to the rule model. `make test-rules` runs the long tests, and TEST_SEED varies them."""

import os

import pytest

from tests.rules.faults import FAULTS
from tests.rules.machine import Firm

FIRST = 1000 * int(os.environ.get("TEST_SEED", "1"))
SEEDS, LENGTH = range(FIRST, FIRST + 100), 100


@pytest.fixture
def follow(postgres, opensearch_url, embedder, long_ago):
    """Takes one sequence of steps, and returns them. It raises where the service and the model part."""

    async def sequence(seed, length=LENGTH):
        taken = []
        try:
            await Firm((postgres, opensearch_url, embedder), long_ago, seed).live(length, taken)
        except Exception as error:
            error.add_note("\n  ".join([f"Seed {seed} took {len(taken)} steps:", *map(str, taken)]))
            raise
        return taken

    return sequence


@pytest.mark.parametrize("seed", SEEDS[:2])
async def test_a_short_sequence_keeps_to_the_rules(follow, seed):
    assert len(await follow(seed, 50)) == 50


@pytest.mark.rules
@pytest.mark.parametrize("seed", SEEDS)
async def test_a_long_sequence_keeps_to_the_rules(follow, seed):
    assert len(await follow(seed)) == LENGTH


@pytest.mark.rules
@pytest.mark.parametrize("put_back", FAULTS)
async def test_the_model_finds_a_fault_that_is_put_back(follow, monkeypatch, put_back):
    put_back(monkeypatch)
    with pytest.raises(AssertionError) as found:
        for seed in SEEDS:
            await follow(seed)
    print(found.traceback[-1].statement, found.value.__notes__[0].partition("\n")[0])
