"""A LangGraph agent loop on its Postgres checkpointer, saved before each step as the others are."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.durable import workload


class State(TypedDict):
    run: int
    turn: int
    messages: Annotated[list, operator.add]


async def model(state):
    if state["turn"] == workload.TURNS:
        return {"turn": state["turn"] + 1}
    return {"turn": state["turn"] + 1, "messages": [workload.thought(state["run"], state["turn"])]}


async def tool(call):
    return {"messages": [workload.results(*call)]}


async def route(state):
    if state["turn"] > workload.TURNS:
        return END
    return [Send("tool", (state["run"], state["turn"] - 1, index)) for index in range(workload.TOOLS)]


async def main():
    url, _, concurrency = workload.arguments()
    graph = StateGraph(State).add_node(model).add_node(tool)
    graph.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tool", "model")
    options = {"autocommit": True, "row_factory": dict_row}

    async def one_run(run):
        config = {"configurable": {"thread_id": str(run)}}
        state = await agent.ainvoke({"run": run, "turn": 0}, config, durability="sync")
        assert len(state["messages"]) == workload.TURNS * (1 + workload.TOOLS)

    async with AsyncConnectionPool(url, min_size=concurrency, kwargs=options, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        agent = graph.compile(checkpointer=saver)
        await workload.measure(one_run)


asyncio.run(main())
