"""Works three replicas behind nginx while they and their servers fail, and checks what is left.

    python -m benchmarks.faults [--operations 10000] [--rounds 4] [--seed 1] [--without FAULT]

Each round has a rebuild and one fault of each kind, and ends with a check. The seed fixes the kinds of the
operations, the faults and their order; the operating system decides the rest. The exit status is 1 if
anything is found, or a planted fault is not.

It runs in a network namespace of its own, where it can drop packets. It names each fault that it could not inject.
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from types import SimpleNamespace

from benchmarks.faults import checker, network, report
from benchmarks.faults.checker.evidence import Stores
from benchmarks.faults.checker.violations import Kind
from benchmarks.faults.fleet import FAULTS, MID_MOVE, ODDITIES, Fleet
from benchmarks.faults.model import Model
from benchmarks.faults.planted import planted
from benchmarks.faults.told import Told
from benchmarks.faults.workload import REBUILD, SEARCH_SHARE, Operation, Workload, operations, prepared
from benchmarks.retrieval import stage
from leafscar.operations.local import packages
from leafscar.operations.settings import Settings
from leafscar.search.models.files import locate
from tests.support.nginx import NGINX
from tests.support.replication import Node

CONCURRENCY = 12
_BEGAN = time.monotonic()


async def play(
    workload: Workload, share: Sequence[Operation], fault: Callable[[], Awaitable[None]], after: int
) -> None:
    """Performs these operations, and starts `fault` when `after` of them have begun."""
    due, queue = asyncio.Event(), enumerate(share)

    async def caller() -> None:
        for number, operation in queue:
            if number == after:
                asyncio.get_running_loop().call_later(0.15, due.set)  # So that it is under way.
            await workload.perform(operation)

    async def saboteur() -> None:
        await due.wait()
        await fault()

    await asyncio.gather(saboteur(), *(caller() for _ in range(CONCURRENCY)))


async def play_round(
    workload: Workload,
    fleet: Fleet,
    model: Model,
    faults: Sequence[str],
    plan: Sequence[Operation],
    dice: Random,
) -> None:
    """The rebuild comes early, for it would mend much that the round's check is to find."""
    for number, fault in enumerate(dice.sample(faults, len(faults))):
        share = list(plan[number * len(plan) // len(faults) : (number + 1) * len(plan) // len(faults)])
        if not number:
            share.insert(dice.randrange(len(share)), Operation(REBUILD, "", 0))
        progress(f"{fault}, amid {len(share)} operations")
        if fault == "nginx idle timeout":
            request_id = f"silence-{share[-1].request_id}"
            blow = partial(workload.outlast_silence, request_id, Random(dice.random()), model, fleet.nginx)
        else:
            blow = partial(asyncio.to_thread, fleet.strike, fault, Random(dice.random()))
        if fault == MID_MOVE:
            blow = partial(workload.archive_during, blow())
        await play(workload, share, blow, after=dice.randint(len(share) // 5, len(share) // 2))


async def run(options: argparse.Namespace, servers: SimpleNamespace) -> bool:
    dice, told, found = Random(options.seed), Told(), set()
    plan = operations(dice, options.operations)
    faults = [fault for fault in FAULTS if fault not in options.without]

    async def check(when: str) -> None:
        found.update((Kind.STUCK, replica) for replica in fleet.stuck)
        found.update(await asyncio.to_thread(checker.check, told, stores))
        progress(f"Checked {when}: {len(found)} violations so far")

    async with Model() as model:
        with Fleet(servers, model.url, options.without) as fleet:
            stores = Stores(fleet.superuser_url, servers.opensearch_url, servers.folder)
            async with prepared(fleet, told, dice) as workload:
                for number in range(options.rounds):
                    await play_round(workload, fleet, model, faults, plan[number :: options.rounds], dice)
                    await check(f"after round {number + 1} of {options.rounds}")
                await workload.perform(Operation("searches.search", "one-stays-live", 0))
                problems = await workload.verify()
                progress("Verified")
                await workload.perform(Operation(REBUILD, "", 0))
                await check("after a last rebuild")
            caught = await planted(told, stores, fleet.newest.address)
            progress("Tried the planted faults")
            report.work(plan, told, stores)
    report.readiness(fleet.seconds)
    report.findings(found, caught, problems)
    return not found and not problems and all(caught.values())


def progress(message: str) -> None:
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {message}", file=sys.stderr)


def lacking() -> dict[str, str]:
    """What cannot be injected here, and why. It first moves this program into a namespace, if it may."""
    causes = {}
    if not network.is_our_own():
        packages.install()  # Nothing can be downloaded from inside.
        locate(Settings.model_fields["embedder"].default)
        cause = network.run_in_our_own()
        causes |= dict.fromkeys(("dropped packets", "the old primary's silence in a failover"), cause)
    if not NGINX:
        causes["nginx"] = "it is not installed"
    return causes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, help="keep the data and the logs in this folder")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--operations", type=int, default=10_000)
    size.add_argument("--searches", type=int, help="as many operations as hold this many searches")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=[*FAULTS, *ODDITIES, "nginx"],
        help="leave a fault out, to learn which one causes a violation",
    )
    options = parser.parse_args()
    if options.searches is not None:
        options.operations = round(options.searches / SEARCH_SHARE)
    causes = lacking()
    options.without += causes
    if "nginx" in options.without:
        options.without += [fault for fault in FAULTS if fault.startswith("nginx")]
    if not 0 < options.rounds * len(FAULTS) <= options.operations or set(FAULTS) <= set(options.without):
        parser.error(f"A run needs a fault, a round, and {len(FAULTS)} operations for each round.")
    with stage.servers(options.keep, Node) as servers:
        servers.standby = Node(servers.folder / "standby")
        try:
            passed = asyncio.run(run(options, servers))
        finally:
            if not options.keep:
                servers.standby.destroy()
    report.not_injected(causes)
    sys.exit(not passed)


main()
