"""In release 0.1.0 a program could call a command as a function, or add its own, with no context. It still can."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import typer
from typer.core import TyperCommand

from leafscar.cli import common

Command = TypeVar("Command", bound=Callable[..., None])

# Their parameters then, where options have since come between them or been renamed.
_PARAMETERS = {
    "access.revoke_key": "key_id",
    "audit.exposure": "corpus document candidates as_json",
    "audit.runs": "corpus caller state policy since until suspect limit as_json",
    "ingest.ingest": "corpus paths sync analyzer readers metadata allow_erased allow_public request_id as_json",
    "retention.erase": "corpus document reason whole_runs preview yes request_id as_json",
    "retention.erase_run": "run reason preview yes request_id as_json",
    "retention.place": "corpus reason document run request_id as_json",
    "review.review": "corpus count policy since as_json",
    "search.cancel": "run as_json",
    "search.fork": "run restore turn request_id full as_json",
    "search.get": "run full as_json",
    "search.search": (
        "corpus query policy filters top_k rollouts rescue allow_degraded seed max_turns request_id full as_json"
    ),
    "search.watch": "run full as_json",
}


def _listed(one: str | None) -> list[str] | None:
    return None if one is None else [one]


# What a parameter is called now, and how its value is given now.
_CHANGED: dict[str, dict[str, tuple[str, Callable[[Any], object]]]] = {
    "access.revoke_key": {"key_id": ("key", str)},
    "exports.export": {"run": ("run", _listed)},
    "ingest.ingest": {"paths": ("paths", lambda paths: list(map(str, paths)))},
    "retention.place": {"document": ("documents", _listed), "run": ("runs", _listed)},
}


def released(command: Command) -> Command:
    """Called with no context, the command takes its parameters of then, and goes to `common.destination`."""
    path = f"{command.__module__}.{command.__name__}".removeprefix("leafscar.cli.")
    now, changed = inspect.signature(command).parameters, _CHANGED.get(path, {})
    names = _PARAMETERS[path].split() if path in _PARAMETERS else list(now)[1:]
    then = inspect.Signature(
        [now[changed[name][0] if name in changed else name].replace(name=name) for name in names]
    )

    @wraps(command)
    def either(*args: Any, **kwargs: Any) -> None:
        if "ctx" in kwargs or (args and hasattr(args[0], "ensure_object")):
            return command(*args, **kwargs)
        given = then.bind(*args, **kwargs).arguments
        for old, (new, convert) in changed.items():
            if old in given:
                given[new] = convert(given.pop(old))
        return command(typer.Context(TyperCommand(path), obj=common.destination), **given)

    vars(either)["released"] = then
    return cast(Command, either)


@contextmanager
def lent(to: common.Destination) -> Iterator[None]:
    """A command that a program added finds the global options in `common.destination`, while it runs."""
    before = vars(common.destination).copy()
    vars(common.destination).update(vars(to))
    try:
        yield
    finally:
        vars(common.destination).update(before)
