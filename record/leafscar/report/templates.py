"""The pages' templates, in which text stays text."""

import re

import jinja2

# These could hide or reorder what a reader sees.
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return _INVISIBLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", value)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("leafscar.report", "."),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "number": "{:,}".format,
    "when": lambda time: time.ToDatetime().strftime("%-d %B %Y, %H:%M:%S UTC"),
}

template = _ENVIRONMENT.get_template
