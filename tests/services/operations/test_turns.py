"""Who gets the next free place."""

import asyncio
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

from leafscar.operations.turns import Pace, Party, Turns, one_ahead, party


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)


async def test_callers_take_turns_and_so_do_the_users_of_one():
    turns, order = Turns(1), []

    async def work(who):
        await turns.acquire(who)
        order.append(who.user or who.caller)
        await settle()
        turns.release(who)

    busy, quiet, other = Party("app", "busy"), Party("app", "quiet"), Party("other")
    await asyncio.gather(*map(work, [busy] * 5 + [quiet, other, other]))
    assert order == ["busy", "busy", "other", "quiet", "other", "busy", "busy", "busy"]


@pytest.mark.parametrize("seed", range(40))
async def test_no_place_is_lost_or_left_idle_and_room_is_kept_whoever_gives_up(seed):
    rng, places = random.Random(seed), 8
    turns, tasks = Turns(places, keeps_room=True), {}
    parties = [Party(caller, user) for caller in "ab" for user in "xyz"]
    for _ in range(200):
        for _ in range(rng.randrange(1, 4)):  # Several things happen before any task runs.
            if not tasks or rng.random() < 0.55:
                who = rng.choice(parties[: rng.randrange(1, 7)])
                tasks[asyncio.create_task(turns.acquire(who))] = who
            elif not (task := rng.choice(list(tasks))).cancel():
                turns.release(tasks.pop(task))
        await settle()
        tasks = {task: who for task, who in tasks.items() if not task.cancelled()}
        users = Counter(who for task, who in tasks.items() if task.done())
        callers = Counter(who.caller for who in users.elements())
        assert (
            users.total() <= places
            and max(users.values(), default=0) <= 4
            and max(callers.values(), default=0) <= 6
        )
        for who in (who for task, who in tasks.items() if not task.done()):
            assert users.total() == places or users[who] == 4 or callers[who.caller] == 6
    for task in tasks:
        task.cancel()


async def test_a_turn_in_a_thread_lasts_until_the_thread_is_done():
    turns, release = Turns(1), threading.Event()
    with ThreadPoolExecutor(2) as threads:
        abandoned = asyncio.create_task(turns.run(threads, release.wait))
        await settle()
        abandoned.cancel()
        following = asyncio.create_task(turns.run(threads, release.is_set))
        await settle()
        release.set()
        assert await following


async def most_at_once(pieces):
    """Runs each party's piece of work at one pace, and counts how many each had under way together."""
    pace, now, most = Pace(), Counter(), Counter()

    async def run(who, piece):
        party.set(who)
        async with pace.work():
            now[who] += 1
            most[who] = max(most[who], now[who])
            await piece()
            now[who] -= 1

    await asyncio.gather(*(run(*each) for each in pieces))
    return most


async def test_on_a_busy_loop_a_partys_work_goes_one_at_a_time_and_a_newcomers_at_once():
    order, busy, quiet = [], Party("app", "busy"), Party("app", "quiet")

    async def compute():
        order.append(party.get())
        for _ in range(3):
            time.sleep(0.015)
            await asyncio.sleep(0)

    assert await most_at_once([*[(busy, compute)] * 5, (quiet, compute)]) == {busy: 1, quiet: 1}
    assert order[:2] == [busy, quiet]


async def test_work_that_only_waits_holds_up_no_other():
    who, all_in = Party("app"), asyncio.Barrier(5)
    assert await most_at_once([(who, all_in.wait)] * 5) == {who: 5}


async def test_the_next_item_is_made_while_this_one_is_in_use_and_no_further():
    made = []

    async def items():
        for number in range(5):
            made.append(number)
            yield number

    async with aclosing(one_ahead(items())) as ahead:
        assert await anext(ahead) == 0
        await asyncio.sleep(0.01)
        assert made == [0, 1]
    assert [number async for number in one_ahead(items())] == [0, 1, 2, 3, 4]
