"""Which HTML a person cannot see. That is where planted instructions lie."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from tinycss2.color3 import parse_color  # type: ignore[import-untyped]

Colour = tuple[float, ...] | None
"""Red, green, blue and opacity, from 0 to 1. None where it is not known."""

WHITE = (1.0, 1.0, 1.0, 1.0)
_OFFSETS = ("left", "top", "right", "margin-left", "margin-top", "text-indent")
PROPERTIES = (
    *("display", "visibility", "opacity", "color", "background", "overflow", "clip", "transform"),
    *("height", "max-height", "width", "max-width", *_OFFSETS),
)
"""How the names of those that bear on it begin, beside `font` and `position`."""

_LENGTH = re.compile(r"(-?\d{0,9}\.?\d{1,9})([a-z%]*)")
_PIXELS = {
    "": 1,
    "px": 1,
    "pt": 4 / 3,
    "em": 16,
    "rem": 16,
    "%": 0.16,
    "cm": 38,
    "mm": 3.8,
    "in": 96,
    "vw": 13,
}
_CLIPPED = re.compile(r"rect\((?:[\s,]*+[01](?:px)?){4}\s*\)|inset\((?:50|100)%\)")
_SHRUNK = re.compile(r"scale[xy]?\(\s*0\s*[,)]")
_OFF_SCREEN, _TOO_SMALL, _TOO_FAINT = -900, 2, 0.05


class Ink(NamedTuple):
    """What an element inherits, and may set again. Unlike a hidden box, it hides only the element's own text."""

    colour: Colour = None
    background: Colour = None
    tiny: bool = False
    invisible: bool = False

    def within(self, tag: str, style: Mapping[str, str]) -> "Ink":
        colour, background, tiny, invisible = self
        if style.get("color", "inherit") != "inherit":
            colour = _colour(style["color"])
        elif tag == "a" and "color" not in style:
            colour = None
        if style.get("position") in ("absolute", "fixed"):  # It may lie over a picture.
            background = None
        for name in ("background", "background-color", "background-image"):
            if style.get(name, "none") not in ("none", "transparent", "inherit", "initial"):
                found = _colour(style[name])
                background = found if found and found[3] == 1 else None
        size = style.get("font-size") or style.get("font", "")
        # A size in `em` or `%` is a share of its parent's.
        if size and not (tiny and re.fullmatch(r"inherit|[\d.]+(?:em|%)", size)):
            tiny = 0 <= _pixels(size, otherwise=16) < _TOO_SMALL
        if style.get("visibility", "inherit") != "inherit":
            invisible = style["visibility"] in ("hidden", "collapse")
        if "text" in style.get("background-clip", "") + style.get("-webkit-background-clip", ""):
            colour = None  # The letters are filled with the background.
        return Ink(colour, background, tiny, invisible)

    @property
    def shows(self) -> bool:
        if self.tiny or self.invisible or (self.colour and self.colour[3] < _TOO_FAINT):
            return False
        if not (self.colour and self.background):
            return True
        return max(abs(self.colour[n] - self.background[n]) for n in range(3)) >= _TOO_FAINT


def hides_box(style: Mapping[str, str]) -> bool:
    """Whether the element is hidden with all that it holds."""
    if style.get("display") == "none" or _pixels(style.get("opacity", ""), otherwise=1) < _TOO_FAINT:
        return True
    if _CLIPPED.search(style.get("clip", "") + style.get("clip-path", "")):
        return True
    if _SHRUNK.search(style.get("transform", "")):
        return True
    if any(_pixels(style.get(name, ""), otherwise=0) < _OFF_SCREEN for name in _OFFSETS):
        return True
    sizes = (style.get(name, "") for name in ("height", "max-height", "width", "max-width"))
    is_flat = any("%" not in size and _pixels(size, otherwise=16) < _TOO_SMALL for size in sizes)
    return is_flat and style.get("overflow") in ("hidden", "clip")


def _pixels(length: str, *, otherwise: float) -> float:
    found = _LENGTH.match(length)
    return float(found[1]) * _PIXELS[found[2]] if found and found[2] in _PIXELS else otherwise


@lru_cache(maxsize=1024)
def _colour(value: str) -> Colour:
    found = parse_color(value) if len(value) < 100 else None
    return tuple(found) if isinstance(found, tuple) else None
