"""A background job that hangs is started again, and one that is only long is not."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

from leafscar.operations import background
from leafscar.operations.jobs import Job
from tests.services.operations.test_health import serving
from tests.support.site import eventually


@asynccontextmanager
async def repeating(work, **options):
    task = asyncio.create_task(Job("test", 0, work, timeout=0.01, **options).repeat())
    yield
    task.cancel()


async def test_work_that_needs_more_than_the_timeout_gets_it_in_the_end():
    done = asyncio.Event()

    async def work():
        await asyncio.sleep(0.1)
        done.set()

    async with repeating(work):
        await asyncio.wait_for(done.wait(), 60)


async def test_endless_work_goes_on_until_it_makes_no_progress():
    looks, attempts = count(), []

    async def work():
        attempts.append(next(looks))
        await asyncio.Future()

    async with repeating(work, progress=lambda: min(next(looks), 5)):
        await eventually(lambda: len(attempts) > 1)
    assert attempts[1] > 5


async def test_a_server_that_hangs_makes_the_replica_unready(site, to_postgres, monkeypatch):
    """Its host still acknowledges each packet, so TCP notices nothing."""
    monkeypatch.setattr(background, "_PROBE_TIMEOUT_SECONDS", 0.5)
    gave_up = asyncio.Event()

    async def hang(_):
        await gave_up.wait()

    async def is_ready(wanted):
        return await serving(replica) == wanted

    async with site.serve(database_url=to_postgres.url) as replica:
        to_postgres.intercept["transaction_read_only"] = hang
        await eventually(lambda: is_ready(False))
        gave_up.set()
        await eventually(lambda: is_ready(True))
