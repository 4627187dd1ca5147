"""The cost of rendering one new turn of a 25,000-token context, beside rendering that context whole.

python -m benchmarks.rendering
"""

import statistics
import time

from benchmarks.durable.workload import PASSAGES
from leafscar.harness import prompts
from tests.support.completions import calls, search
from tests.support.offline import Offline, chunk

TURNS, CHUNKS, SAMPLES = 9, 7, 15


def timed(run, renderer):
    began = time.process_time()
    prompt = renderer.prompt(run)
    return time.process_time() - began, prompt


def sample(offset):
    """Each sample has other passages, so that no cache outlives it."""
    offline = Offline(soft=30_000, reject=30_000)
    for turn in range(TURNS):
        first = offset + turn * CHUNKS
        offline.turn(
            calls(search("more")), [[chunk(f"{n}_0", PASSAGES[n]) for n in range(first, first + CHUNKS)]]
        )
    *_, (_, before), (_, after) = prompts.at_each_prompt(offline.events)
    warm = prompts.Renderer(after.started)
    warm.prompt(before)
    new_turn, prompt = timed(after, warm)
    whole, same = timed(after, prompts.Renderer(after.started))
    assert prompt == same
    return len(prompt.tokens), new_turn, whole


samples = [sample(number * TURNS * CHUNKS) for number in range(SAMPLES)]
tokens, new_turn, whole = map(statistics.median, zip(*samples, strict=True))
print(
    f"{tokens:,} tokens: a new turn {new_turn * 1000:.1f} ms, whole {whole * 1000:.1f} ms, ratio {new_turn / whole:.2f}"
)
