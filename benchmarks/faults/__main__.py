"""Works three replicas while they are killed, frozen, upgraded and given new keys, and checks what is left.

    python -m benchmarks.faults [--operations 10000] [--rounds 4] [--seed 1] [--without FAULT]

Each round has a rebuild and one fault of each kind, and ends with a check. The seed fixes the kinds of the
operations, the faults and their order; the operating system decides the rest. The exit status is 1 if
anything is found, or a planted fault is not.
"""

import argparse
import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from types import SimpleNamespace

from benchmarks.faults import checker, report, texts
from benchmarks.faults.checker.evidence import Stores
from benchmarks.faults.fleet import FAULTS, ODDITIES, Fleet
from benchmarks.faults.planted import planted
from benchmarks.faults.told import Told
from benchmarks.faults.workload import REBUILD, SEARCH_SHARE, Operation, Workload, operations, prepared
from benchmarks.retrieval import stage
from tests.support.model_server import ModelServer

CONCURRENCY = 12
_BEGAN = time.monotonic()


async def play(workload: Workload, share: Sequence[Operation], fault: Callable[[], None], after: int) -> None:
    """Performs these operations, and starts `fault` when `after` of them have begun."""
    due, queue = asyncio.Event(), enumerate(share)

    async def caller() -> None:
        for number, operation in queue:
            if number == after:
                asyncio.get_running_loop().call_later(0.15, due.set)  # So that it is under way.
            await workload.perform(operation)

    async def saboteur() -> None:
        await due.wait()
        await asyncio.to_thread(fault)

    await asyncio.gather(saboteur(), *(caller() for _ in range(CONCURRENCY)))


async def play_round(
    workload: Workload, fleet: Fleet, faults: Sequence[str], plan: Sequence[Operation], dice: Random
) -> None:
    """The rebuild comes early, for it would mend much that the round's check is to find."""
    for number, fault in enumerate(dice.sample(faults, len(faults))):
        share = list(plan[number * len(plan) // len(faults) : (number + 1) * len(plan) // len(faults)])
        if not number:
            share.insert(dice.randrange(len(share)), Operation(REBUILD, "", 0))
        progress(f"{fault}, amid {len(share)} operations")
        blow = partial(fleet.strike, fault, Random(dice.random()))
        await play(workload, share, blow, after=dice.randint(len(share) // 5, len(share) // 2))


async def run(options: argparse.Namespace, servers: SimpleNamespace) -> bool:
    dice, told, found = Random(options.seed), Told(), set()
    plan = operations(dice, options.operations)
    faults = [fault for fault in FAULTS if fault not in options.without]
    stores = Stores(servers.url, servers.opensearch_url, servers.folder)

    async def check(when: str) -> None:
        found.update(await asyncio.to_thread(checker.check, told, stores))
        progress(f"Checked {when}: {len(found)} violations so far")

    async with ModelServer(texts.SCRIPT, delay=0.2) as model:
        model.received = deque(maxlen=0)  # The prompts would fill the memory.
        with Fleet(servers, model.url, options.without) as fleet:
            async with prepared(fleet, told, dice) as workload:
                for number in range(options.rounds):
                    await play_round(workload, fleet, faults, plan[number :: options.rounds], dice)
                    await check(f"after round {number + 1} of {options.rounds}")
                problems = await workload.verify()
                progress("Verified")
                await workload.perform(Operation(REBUILD, "", 0))
                await check("after a last rebuild")
            caught = await planted(told, stores, fleet.newest.address)
            progress("Tried the planted faults")
    report.work(plan, told, stores)
    report.findings(found, caught, problems)
    return not found and not problems and all(caught.values())


def progress(message: str) -> None:
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {message}", file=sys.stderr)


def main() -> None:
    parser = stage.parser(__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--operations", type=int, default=10_000)
    size.add_argument("--searches", type=int, help="as many operations as hold this many searches")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=[*FAULTS, *ODDITIES],
        help="leave a fault out, to learn which one causes a violation",
    )
    options = parser.parse_args()
    if options.searches is not None:
        options.operations = round(options.searches / SEARCH_SHARE)
    if not 0 < options.rounds * len(FAULTS) <= options.operations or set(FAULTS) <= set(options.without):
        parser.error(f"A run needs a fault, a round, and {len(FAULTS)} operations for each round.")
    with stage.servers(options.keep) as servers:
        sys.exit(not asyncio.run(run(options, servers)))


main()
