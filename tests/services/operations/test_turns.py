"""Who gets the next free place."""

import asyncio
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from leafscar.operations.turns import Party, Turns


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
