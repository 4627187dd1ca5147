"""The pages' templates, which escape all text."""

import re
from datetime import UTC

import jinja2

from leafscar.harness.links import link_to
from leafscar.harness.names import phrase
from leafscar.record import times
from leafscar.v1 import common_pb2, run_facts_pb2

# These could hide or reorder what a reader sees.
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PSEUDONYM = re.compile("users/[a-z2-7]{20}")


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return _INVISIBLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", value)


def _person(user: str) -> str:
    return "a user whose name was erased" if _PSEUDONYM.fullmatch(user) else user


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def environment(*loaders: jinja2.BaseLoader, enable_async: bool = False) -> jinja2.Environment:
    """A Jinja environment that looks in the given loaders first, and then in the report's templates."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*loaders, jinja2.PackageLoader("leafscar.report", ".")]),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        enable_async=enable_async,
    )
    made.filters |= {
        "number": "{:,}".format,
        "when": lambda time: times.written(time.ToDatetime(UTC)),
        "first_day": lambda time: times.first_day(time.ToDatetime(UTC)),
        "last_day": lambda time: times.last_day(time.ToDatetime(UTC)),
        "person": _person,
    }
    made.globals |= {
        "words": phrase,
        "counted": counted,
        "link_to": link_to,
        "common": common_pb2,
        "facts": run_facts_pb2,
    }
    return made


template = environment().get_template
