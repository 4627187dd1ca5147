"""Proves the checker: spoils the evidence in one way after another, and looks whether that is found."""

from contextlib import ExitStack
from copy import copy

from benchmarks.faults.checker.evidence import Evidence, Stores
from benchmarks.faults.checker.violations import Kind
from benchmarks.faults.planted.faults import PLANTS
from benchmarks.faults.planted.scene import Scene, Subjects
from benchmarks.faults.told import Told


async def planted(told: Told, stores: Stores, address: str) -> dict[tuple[Kind, str], bool]:
    """For each fault, whether it gave a violation of its kind that was not there before. Each is undone."""
    caught = {}
    with stores.connect() as connection:
        clean = Evidence(connection, stores)
        subjects = Subjects.choose(told, clean)
        before = {part: set(part.check(told, clean)) for part in {plant.part for plant in PLANTS}}
        for kind, part, spoil in PLANTS:
            with connection.transaction(force_rollback=True), ExitStack() as undo:
                scene = Scene(copy(told), connection, stores, address, subjects, undo)
                if pending := spoil(scene):
                    await pending
                new = set(part.check(scene.told, Evidence(connection, stores))) - before[part]
            caught[kind, spoil.__name__.replace("_", " ")] = any(found == kind for found, _ in new)
    return caught
