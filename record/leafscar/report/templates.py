"""The pages' templates, which escape all text."""

import re

import jinja2

from leafscar.harness.names import phrase
from leafscar.v1 import common_pb2, run_facts_pb2

# These could hide or reorder what a reader sees.
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return _INVISIBLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", value)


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
        "when": lambda time: time.ToDatetime().strftime("%-d %B %Y, %H:%M:%S UTC"),
    }
    made.globals |= {"words": phrase, "common": common_pb2, "facts": run_facts_pb2}
    return made


template = environment().get_template
