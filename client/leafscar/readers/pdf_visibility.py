"""Which letters of a PDF page a person cannot see. That is where planted instructions and failed redactions lie.

Colours and places only raise a suspicion. The page is then drawn with the suspect text and without it, and a letter
that makes no difference is hidden. So white on a dark band, or text under a highlighter, is read.
"""

import ctypes
import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from itertools import compress
from typing import Any

from pypdfium2 import raw

from leafscar.readers import pdf_pictures
from leafscar.readers.layout import Box
from leafscar.readers.pdf_marks import Marks
from leafscar.readers.pdf_objects import Colour, Objects

_PAPER = 255, 255, 255, 255
_ALIKE, _FAINT = 40, 12  # Of 255: colours that may not be told apart, and a change that cannot be seen.
_SMALLEST, _GRAZE = 1.0, 0.5  # Points: the size of type that can be read, and an overlap that hides nothing.
_LEGIBLE = 1 / 3  # Of a letter's width and height.
_SCALE, _MOST_PIXELS = 2, 16_000_000
_MOST_COVERS = 5000  # Under more, all text is suspect.


def hidden_letters(page: Any, textpage: Any, marks: Marks, box: Box, also: Iterable[int]) -> set[int]:
    """Their indexes in PDFium's text. `also` are objects that the caller suspects."""
    objects, texts = marks.objects, _Texts(marks)
    transcript, suspects = texts.by_pictures(box)
    suspects |= texts.unpainted | texts.coloured_like(_PAPER) | texts.by_covers()
    suspects.update(also)
    hidden = {at for at, _ in _letters(textpage, objects, texts.tiny())}
    hidden |= {
        at for at, place in _letters(textpage, objects, texts.astray(box)) if not _overlap(place, box, 0)
    }
    # A font that is neither in the file nor on this machine draws nothing, and its text has no height.
    drawn = [
        at for at in suspects - transcript - texts.stencils if objects.box(at).bottom < objects.box(at).top
    ]
    hidden |= _blank(page, box, _letters(textpage, objects, drawn), without=list(map(objects.thing, drawn)))
    doubtful = _letters(textpage, objects, texts.stencils)
    if transcript and marks.pictures:  # A box on a scan hides the words that spell it out.
        blots = [cover.box for cover in marks.covers if cover.at > marks.pictures[0].at][:_MOST_COVERS]
        letters = _letters(
            textpage, objects, transcript & {at for blot in blots for at in texts.within(blot)}
        )
        doubtful += [each for each in letters if any(_overlap(each[1], blot) for blot in blots)]
    return hidden | _blank(page, box, doubtful, without=())


class _Texts:
    """A page's objects of text. Each method gives the indexes of some."""

    def __init__(self, marks: Marks) -> None:
        self._marks, self._objects = marks, marks.objects
        lefts, bottoms, rights, tops = marks.objects.edges
        self._all = sorted([at for at in marks.texts if lefts[at] < rights[at]], key=bottoms.__getitem__)
        self._heights = [tops[at] - bottoms[at] for at in self._all]
        self._tallest = max(self._heights, default=0)
        self._colours = marks.objects.fills(self._all)
        self._inks = set(self._colours)
        modes = marks.objects.modes(self._all)
        odd = list(compress(zip(self._all, modes, strict=True), modes))
        self.stencils = {at for at, mode in odd if mode == raw.FPDF_TEXTRENDERMODE_CLIP}
        """Those that show only if something is painted through them."""
        self.unpainted = {at for at, mode in odd if mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE}
        self.unpainted |= self._in({ink for ink in self._inks if ink[3] < _ALIKE})

    def coloured_like(self, colour: Colour) -> set[int]:
        return self._in({ink for ink in self._inks if _are_alike(ink, colour)})

    def tiny(self) -> list[int]:
        low = compress(self._all, map(_SMALLEST.__gt__, self._heights))
        return [at for at in low if 0 < self._size(at) < _SMALLEST]

    def astray(self, page: Box) -> list[int]:
        """Those that are not wholly on the page."""
        (lefts, bottoms, rights, tops), (left, bottom, right, top) = self._objects.edges, page
        return [
            at
            for at in self._all
            if lefts[at] < left or rights[at] > right or bottoms[at] < bottom or tops[at] > top
        ]

    def within(self, box: Box) -> list[int]:
        """Those that overlap it."""
        lefts, bottoms, rights, tops = self._objects.edges
        left, bottom, right, top = (
            box.left + _GRAZE,
            box.bottom + _GRAZE,
            box.right - _GRAZE,
            box.top - _GRAZE,
        )
        start, end = (
            bisect_left(self._all, y, key=bottoms.__getitem__) for y in (bottom - self._tallest, top)
        )
        return [
            at for at in self._all[start:end] if tops[at] > bottom and lefts[at] < right and rights[at] > left
        ]

    def by_pictures(self, page: Box) -> tuple[set[int], set[int]]:
        """Those that spell out what a scan or outlined letters show, and others that are under a picture."""
        marks, covered = self._marks, set[int]()
        transcript = set(self.unpainted if marks.curves > pdf_pictures.CURVES_OF_TEXT else ())
        is_scan = pdf_pictures.cover(marks.pictures, page) > 0.5
        for picture in marks.pictures:
            met = set(self.within(picture.box))
            under = {at for at in met if at < picture.at}
            transcript |= met & self.unpainted
            if under and (is_scan or pdf_pictures.looks_like_text(self._objects.thing(picture.at))):
                transcript |= under
            else:
                covered |= under
        return transcript, covered

    def by_covers(self) -> set[int]:
        """Those that are under a filled shape, or on one of their own colour."""
        covers, found = self._marks.covers, set[int]()
        if len(covers) > _MOST_COVERS:
            return set(self._all)
        shapes = [cover.at for cover in covers if cover.at < len(self._objects.kinds)]
        colours = dict(zip(shapes, self._objects.fills(shapes), strict=True))
        alike = {colour: self.coloured_like(colour) for colour in set(colours.values())}
        first = min(self._all, default=0)
        for at, box in covers:
            like = alike[colours[at]] if at in colours else ()
            if like or at > first:
                found.update(text for text in self.within(box) if text < at or text in like)
        return found

    def _in(self, inks: set[Colour]) -> set[int]:
        return (
            {at for at, ink in zip(self._all, self._colours, strict=True) if ink in inks} if inks else set()
        )

    def _size(self, at: int) -> float:
        raw.FPDFTextObj_GetFontSize(self._objects.thing(at), size := ctypes.c_float())
        matrix = self._objects.matrix(at)
        return abs(size.value) * math.hypot(matrix.c, matrix.d)


def _letters(textpage: Any, objects: Objects, texts: Collection[int]) -> list[tuple[int, Box]]:
    """The index and the place of each letter of these texts."""
    wanted, letters = {objects.addresses[at] for at in texts}, []
    for at in range(textpage.count_chars() if wanted else 0):
        thing = raw.FPDFText_GetTextObject(textpage.raw, at)
        if thing and ctypes.addressof(thing.contents) in wanted:
            code = raw.FPDFText_GetUnicode(textpage.raw, at)
            if not chr(min(code, 0xFFFF)).isspace():
                letters.append((at, Box(*textpage.get_charbox(at))))
    return letters


def _blank(page: Any, box: Box, letters: Sequence[tuple[int, Box]], *, without: Sequence[Any]) -> set[int]:
    """The letters whose place looks the same `without` those texts. With none, those whose place has no detail."""
    if not (letters := [each for each in letters if _overlap(each[1], box, 0)]):
        return set()
    from PIL import ImageChops

    lefts, bottoms, rights, tops = zip(*(place for _, place in letters), strict=True)
    gaps = min(lefts) - box.left, min(bottoms) - box.bottom, box.right - max(rights), box.top - max(tops)
    crop = [max(0, gap - 2) for gap in gaps]
    scale = min(_SCALE, math.sqrt(_MOST_PIXELS / max(1, (box.right - box.left) * (box.top - box.bottom))))

    def drawn() -> tuple[Any, Any]:
        upright = -page.get_rotation() % 360
        with closing(page.render(scale, upright, crop, may_draw_forms=False)) as bitmap:
            return bitmap.to_pil().convert("RGB"), bitmap.get_posconv(page)

    image, places = drawn()
    if without:
        for text in without:
            raw.FPDFPageObj_SetIsActive(text, False)
        image = ImageChops.difference(image, drawn()[0]).point(lambda change: change > _FAINT)
        for text in without:
            raw.FPDFPageObj_SetIsActive(text, True)

    def shows(place: Box) -> bool:
        left, top = places.to_bitmap(place.left, place.top)
        right, bottom = places.to_bitmap(place.right, place.bottom)
        part = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        if not without:
            return any(high - low > _FAINT for low, high in part.getextrema())
        # The tip of a letter that a box fails to cover cannot be read.
        left, top, right, bottom = part.getbbox() or (0, 0, 0, 0)
        return bool(right - left >= _LEGIBLE * part.width and bottom - top >= _LEGIBLE * part.height)

    return {at for at, place in letters if not shows(place)}


def _are_alike(one: Colour, other: Colour) -> bool:
    return all(abs(one[channel] - other[channel]) < _ALIKE for channel in range(3))


def _overlap(one: Box, other: Box, least: float = _GRAZE) -> bool:
    return (
        one.left + least < other.right
        and other.left + least < one.right
        and one.bottom + least < other.top
        and other.bottom + least < one.top
    )
