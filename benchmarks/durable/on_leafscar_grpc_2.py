"""The same again, with two processes on the port, as under LEAFSCAR_PROCESSES=2, and a connection for each caller."""

import asyncio
import multiprocessing
import time
from contextlib import AsyncExitStack

import psutil
import uvloop

from benchmarks.durable import scripted, workload
from benchmarks.durable.on_leafscar import new_site, scripted_replica, search
from benchmarks.retrieval import stage
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.operations.server import tune_interpreter
from tests.servers.processes import free_port


def beside(settings, pipe):
    async def serve():
        async with scripted_replica(settings), stage.scraped(settings):
            pipe.send("serving")
            await asyncio.to_thread(pipe.poll, None)

    tune_interpreter()
    uvloop.run(serve())


async def main():
    with new_site(processes=2, listen=f"127.0.0.1:{free_port()}") as settings:
        async with scripted_replica(settings) as (replica, _, _), AsyncExitStack() as stack:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            (second := context.Process(target=beside, args=(settings | stage.with_metrics(), theirs))).start()
            stack.push_async_callback(asyncio.to_thread, second.join)
            stack.enter_context(ours)
            await asyncio.to_thread(ours.recv)
            await stack.enter_async_context(stage.scraped(settings))
            token = await stage.key_of_an_app(replica.address, scripted.CORPUS)
            idle = [
                await stack.enter_async_context(stage.for_a_user(replica.address, token))
                for _ in range(workload.arguments()[2])
            ]

            async def one_search(number):
                await search(client := idle.pop(), number)
                idle.append(client)

            def cpu_seconds():
                return time.process_time() + sum(psutil.Process(second.pid).cpu_times()[:2])

            await workload.measure(one_search, replica.parts[Checkpointer].checkpoint, cpu_seconds)


if __name__ == "__main__":
    uvloop.run(main())
