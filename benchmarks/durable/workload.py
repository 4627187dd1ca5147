"""The run that every contender makes durable, and how each is measured.

Eight turns. Each is a 2 KB model step, then three parallel tools that each return six 2 KB passages
from a pool of 2,000. Neither model nor tools take any time. It needs nothing but psycopg.
"""

import asyncio
import json
import random
import re
import sys
import time
from pydoc_data.topics import topics

import psycopg

TURNS, TOOLS, SHOWN, CANDIDATES, POOL = 8, 3, 6, 50, 2000
WARM_UP = 16

_random = random.Random(0)
_WORDS = re.findall(r"[a-z]+", " ".join(topics.values()))  # The prose of Python's own help.


def _text():
    """2 KB with the words of English, so that it compresses and tokenises about as prose does."""
    return " ".join(_random.choices(_WORDS, k=600))[:2048].strip()


PASSAGES = [_text() for _ in range(POOL)]
_THOUGHTS = [_text() for _ in range(200)]


def thought(run, turn):
    return _THOUGHTS[(run * TURNS + turn) % len(_THOUGHTS)]


def ranking(run, turn, tool):
    """Numbers of passages, best first. The first `SHOWN` are new to the run."""
    start = run * 37 + (turn * TOOLS + tool) * CANDIDATES
    return [(start + rank) * 7 % POOL for rank in range(CANDIDATES)]


def results(run, turn, tool):
    return [{"id": number, "text": PASSAGES[number]} for number in ranking(run, turn, tool)[:SHOWN]]


def arguments():
    """A contender's command line: a superuser's URL for an empty database, runs, and concurrency."""
    return sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


async def measure(one_run, settle=lambda: asyncio.sleep(0), cpu_seconds=time.process_time):
    """Prints the cost of `one_run(number)`. `settle` returns when no background work is left."""
    url, runs, concurrency = arguments()

    async def play(numbers):
        async def client():
            for number in numbers:
                await one_run(number)

        await asyncio.gather(*(client() for _ in range(concurrency)))
        await settle()

    await play(iter(range(WARM_UP)))
    before, began, cpu = _stored(url), time.perf_counter(), cpu_seconds()
    await play(iter(range(WARM_UP, WARM_UP + runs)))
    seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu
    stored = _stored(url) - before
    print(json.dumps({"runs/s": runs / seconds, "CPU ms": cpu / runs * 1000, "KB": stored / runs / 1024}))


def _stored(url):
    """Tables, TOAST and indexes, dead rows included."""
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]
