"""Takes out of a PPTX the text that its slides do not show, since office-oxide reads it like any other."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from lxml import etree

from leafscar.readers.package import Package
from leafscar.readers.runs import is_white

_Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""
_Parent = Callable[[str, str], tuple[str, Any]]

_ANYWHERE = -math.inf, -math.inf, math.inf, math.inf
_SHAPES = "{*}sp", "{*}grpSp", "{*}graphicFrame", "{*}pic"
_FILLS = "{*}style", *(f"{{*}}spPr/{{*}}{kind}Fill" for kind in ("solid", "grad", "blip", "patt", "grp"))
_TINY = 100  # Hundredths of a point.
_MOST_BACKDROPS = 1000  # With more on a slide, white text is taken to stand on one.


def without_unseen(package: Package) -> bytes | None:
    """The file again, or None if its slides show all their text."""
    size = package.xml(package.main()).find("{*}sldSz")
    page = _ANYWHERE if size is None else (0, 0, int(size.get("cx")), int(size.get("cy")))
    changed, parent = {}, cache(partial(_parent, package, cache(package.xml)))
    for part in (link.target for link in package.links(package.main(), "slide") if link.target in package):
        slide = package.xml(part)
        unseen = [*_unseen_shapes(slide, page), *_unseen_runs(slide, part, parent)]
        if any(text.strip() for each in unseen for text in each.itertext("{*}t")):
            for element in dict.fromkeys(unseen):
                element.getparent().remove(element)
            changed[part.lower()] = etree.tostring(slide)
    if not changed:
        return None
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for part in package:
            archive.writestr(part, changed.get(part.lower()) or package.read(part))
    return file.getvalue()


def _unseen_shapes(slide: Any, page: _Box) -> Iterator[Any]:
    for shape in slide.iter(*_SHAPES):
        is_hidden = any(each.get("hidden") in ("1", "true") for each in shape.iterfind("*/{*}cNvPr"))
        if is_hidden or not _overlap(_box(shape), page):
            yield shape


def _unseen_runs(slide: Any, part: str, parent: _Parent) -> Iterator[Any]:
    backdrops = None
    for look in slide.iterfind(".//{*}r/{*}rPr"):
        if int(look.get("sz", _TINY + 1)) <= _TINY:
            yield look.getparent()
        elif _is_paper(look.find("{*}solidFill/*")) and look.find("{*}highlight") is None:
            backdrops = _backdrops(slide, part, parent) if backdrops is None else backdrops
            place = _box(next(look.iterancestors(*_SHAPES)))
            if len(backdrops) <= _MOST_BACKDROPS and not any(_overlap(place, each) for each in backdrops):
                yield look.getparent()


def _parent(package: Package, parsed: Callable[[str], Any], part: str, kind: str) -> tuple[str, Any]:
    """The part of that kind which another builds on, with its markup."""
    targets = (link.target for link in package.links(part, kind) if link.target in package)
    return next(((target, parsed(target)) for target in targets), ("", None))


def _backdrops(slide: Any, part: str, parent: _Parent) -> list[_Box]:
    """The places where the slide may not be white."""
    layers = [slide]
    for kind in ("slideLayout", "slideMaster", "theme"):
        part, layer = parent(part, kind)
        if not part:
            return [_ANYWHERE]
        layers.append(layer)
    if not _is_on_paper(layers):
        return [_ANYWHERE]
    return [
        _box(shape) if shape.find(".//{*}ph") is None else _ANYWHERE  # A placeholder's fill is inherited.
        for layer in layers
        for shape in layer.iter("{*}sp", "{*}graphicFrame", "{*}pic")
        if not shape.tag.endswith("}sp") or any(shape.find(fill) is not None for fill in _FILLS)
    ]


def _is_on_paper(layers: Sequence[Any]) -> bool:
    """Takes a slide, its layout, its master and its theme."""

    def found(path: str) -> list[Any]:
        return [each for layer in layers for each in layer.iterfind(path)]

    grounds = found("{*}cSld/{*}bg")[:1]
    return (
        all(each.get("bg1") == "lt1" for each in found("{*}clrMap") + found("*/{*}overrideClrMapping"))
        and all(is_white(each.get("lastClr", each.get("val"))) for each in found("*/{*}clrScheme/{*}lt1/*"))
        and all(
            _is_paper(each.find("*[@idx='1001']/*")) or _is_paper(each.find("*/{*}solidFill/*"))
            for each in grounds
        )
    )


def _is_paper(colour: Any) -> bool:
    """A colour's children make it darker, or see-through."""
    return (
        colour is not None
        and not len(colour)
        and (colour.get("val") == "bg1" or is_white(colour.get("val", "")))
    )


def _box(shape: Any) -> _Box:
    """Anywhere, if its place is inherited, turned, or within a group's."""
    frame = shape.find("{*}xfrm" if shape.tag.endswith("}graphicFrame") else "*/{*}xfrm")
    if (
        frame is None
        or len(frame) < 2
        or int(frame.get("rot", 0))
        or not shape.getparent().tag.endswith("}spTree")
    ):
        return _ANYWHERE
    x, y = int(frame[0].get("x")), int(frame[0].get("y"))
    width, height = int(frame[1].get("cx")), int(frame[1].get("cy"))
    return (x, y, x + width, y + height) if width or height else _ANYWHERE


def _overlap(one: _Box, other: _Box) -> bool:
    return one[0] <= other[2] and other[0] <= one[2] and one[1] <= other[3] and other[1] <= one[3]
