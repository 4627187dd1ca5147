"""The floor: a hash chain with two commits a turn and passages by reference. No recovery, no reads."""

import asyncio
import hashlib
import json

from psycopg_pool import AsyncConnectionPool

from benchmarks.durable import workload

SCHEMA = "CREATE TABLE events (run int, seq int, record bytea, PRIMARY KEY (run, seq))"
APPEND = "INSERT INTO events SELECT %s, seq, record FROM unnest(%s::int[], %s::bytea[]) AS new (seq, record)"


async def main():
    url, _, concurrency = workload.arguments()

    async def one_run(run):
        seq, previous = 0, ""
        for turn in range(workload.TURNS):
            shown = [workload.ranking(run, turn, tool)[: workload.SHOWN] for tool in range(workload.TOOLS)]
            for facts in ([workload.thought(run, turn)], shown):
                records = []
                for fact in facts:
                    records.append(json.dumps({"previous": previous, "fact": fact}).encode())
                    previous = hashlib.sha256(records[-1]).hexdigest()
                async with pool.connection() as connection:
                    await connection.execute(APPEND, [run, list(range(seq, seq + len(records))), records])
                seq += len(records)

    async with AsyncConnectionPool(
        url, min_size=concurrency, kwargs={"autocommit": True}, open=False
    ) as pool:
        async with pool.connection() as connection:
            await connection.execute(SCHEMA)
        await workload.measure(one_run)


asyncio.run(main())
