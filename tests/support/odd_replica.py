"""`leafscar serve`, with its settings from the environment, but a release ahead or with a wrong clock.

python -m tests.support.odd_replica [--newer] [--clock-offset SECONDS]
"""

import argparse
import datetime
import sys
import time
from importlib import import_module

import orjson
from google.protobuf.message import Message

from leafscar import cli
from leafscar.audit.verification import pool
from leafscar.record import protojson
from leafscar.v1.events_pb2 import Event

NEW_FIELD = "addedByTheNextRelease"


def play_the_next_release() -> None:
    """Each `runStarted` gains a field, before its record is hashed, and only this replica can read it."""
    dumps, loads = protojson.dumps, protojson.loads

    def newer_dumps(message: Message) -> bytes:
        if not (isinstance(message, Event) and message.HasField("run_started")):
            return dumps(message)
        record = orjson.loads(dumps(message))
        record["runStarted"][NEW_FIELD] = True
        return orjson.dumps(record)

    def newer_loads(data: bytes, kind: type[protojson.M]) -> protojson.M:
        if kind is Event and NEW_FIELD.encode() in data:
            record = orjson.loads(data)
            record.get("runStarted", {}).pop(NEW_FIELD, None)
            data = orjson.dumps(record)
        return loads(data, kind)

    protojson.dumps, protojson.loads = newer_dumps, newer_loads


def prepare_a_newer_worker(niceness: int) -> None:
    play_the_next_release()
    pool._prepare(niceness)


def shift_the_clock(seconds: float) -> None:
    """Moves the wall clock that Python code sees. The monotonic clock stays as it is."""
    true_ns, true_datetime = time.time_ns, datetime.datetime

    class StandIn(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, true_datetime)

    class Shifted(true_datetime, metaclass=StandIn):
        @classmethod
        def now(cls, tz: datetime.tzinfo | None = None) -> datetime.datetime:
            return true_datetime.fromtimestamp(time.time(), tz)

    # `datetime` is written in C and cannot be patched, so its name is bound anew. Extension modules must
    # have loaded by then, for they keep the type that they find. protobuf looks the name up at each call.
    import_module("leafscar.operations.server")
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] in ("datetime", "leafscar") and vars(module).get("datetime") is true_datetime:
            module.datetime = Shifted
    time.time_ns = lambda: true_ns() + round(seconds * 1e9)
    time.time = lambda: time.time_ns() / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--newer", action="store_true", help="write a field that this release does not know")
    parser.add_argument("--clock-offset", type=float, metavar="SECONDS", help="negative for a slow clock")
    options = parser.parse_args()
    if options.newer:
        play_the_next_release()
        # By this module's own name, since a worker has another `__main__`.
        pool._prepare = import_module(__spec__.name).prepare_a_newer_worker
    if options.clock_offset:
        shift_the_clock(options.clock_offset)
    sys.argv[1:] = ["serve"]
    cli.main()


if __name__ == "__main__":
    main()
