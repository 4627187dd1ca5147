"""A DBOS workflow with a step for the model and for each tool."""

import asyncio

from dbos import DBOS

from benchmarks.durable import workload


@DBOS.step()
async def model(run, turn):
    return workload.thought(run, turn)


@DBOS.step()
async def tool(run, turn, index):
    return workload.results(run, turn, index)


@DBOS.workflow()
async def search(run):
    seen = 0
    for turn in range(workload.TURNS):
        await model(run, turn)
        found = await asyncio.gather(*(tool(run, turn, index) for index in range(workload.TOOLS)))
        seen += sum(map(len, found))
    assert seen == workload.TURNS * workload.TOOLS * workload.SHOWN


DBOS(config={"name": "benchmark", "system_database_url": workload.arguments()[0], "log_level": "ERROR"})
DBOS.launch()
asyncio.run(workload.measure(search))
DBOS.destroy()
