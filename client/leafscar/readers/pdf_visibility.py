"""Which letters of a PDF page a person cannot see. That is where planted instructions and failed redactions lie.

Colours and places only raise a suspicion. The page is then drawn with the suspect text and without it, and a letter
that makes no difference is hidden. So white on a dark band, or text under a highlighter, is read.
"""

import ctypes
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from pypdfium2 import raw

from leafscar.readers import pdf_pictures
from leafscar.readers.layout import Box
from leafscar.readers.pdf_marks import Colour, Marks, Text, fill_of, matrix_of

_PAPER = 255, 255, 255, 255
_ALIKE, _FAINT = 40, 12  # Of 255: colours that may not be told apart, and a change that cannot be seen.
_SMALLEST, _GRAZE = 1.0, 0.5  # Points: the size of type that can be read, and an overlap that hides nothing.
_SCALE, _MOST_PIXELS = 2, 16_000_000
_MOST_COVERS = 5000  # Under more, all text is suspect.


def hidden_letters(page: Any, textpage: Any, marks: Marks, box: Box) -> set[int]:
    """Their indexes in PDFium's text."""
    texts = [text for text in marks.texts if text.box.left < text.box.right]
    colours = [fill_of(text.thing) for text in texts]
    unpainted = {at for at, text in enumerate(texts) if _is_unpainted(text, colours[at])}
    transcript, suspects = _by_pictures(texts, unpainted, marks, box)
    suspects |= unpainted | _by_covers(texts, colours, marks)
    if pale := {colour for colour in set(colours) if _are_alike(colour, _PAPER)}:
        suspects |= {at for at, colour in enumerate(colours) if colour in pale}
    # A font that is neither in the file nor on this machine draws nothing, and its text has no height.
    drawn = [texts[at] for at in suspects - transcript if texts[at].box.bottom < texts[at].box.top]
    boxes = [cover.box for cover in marks.covers if cover.pictures_below] if transcript else []
    blotted = [texts[at] for at in transcript if any(_overlap(texts[at].box, each) for each in boxes)]
    astray = [text for text in texts if not _is_within(text.box, box)]
    hidden = {at for at, _ in _letters(textpage, list(filter(_is_tiny, texts)))}
    hidden |= {at for at, place in _letters(textpage, astray) if not _overlap(place, box, 0)}
    if letters := [each for each in _letters(textpage, drawn) if _overlap(each[1], box, 0)]:
        shows = _contrast(page, box, letters, without=drawn)
        hidden |= {at for at, place in letters if not shows(place)}
    if letters := [
        each for each in _letters(textpage, blotted) if any(_overlap(each[1], cover) for cover in boxes)
    ]:
        shows = _contrast(page, box, letters, without=())
        hidden |= {at for at, place in letters if not shows(place)}
    return hidden


def _is_unpainted(text: Text, colour: Colour) -> bool:
    mode = raw.FPDFTextObj_GetTextRenderMode(text.thing)
    return bool(mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE or colour[3] < _ALIKE)


def _is_tiny(text: Text) -> bool:
    if text.box.top - text.box.bottom > _SMALLEST:
        return False
    raw.FPDFTextObj_GetFontSize(text.thing, size := ctypes.c_float())
    matrix = matrix_of(text.thing, text.placing)
    return 0 < abs(size.value) * math.hypot(matrix.c, matrix.d) < _SMALLEST


def _by_pictures(
    texts: Sequence[Text], unpainted: set[int], marks: Marks, page: Box
) -> tuple[set[int], set[int]]:
    """The text that spells out what a scan or outlined letters show, and other text under a picture."""
    transcript, covered = set(unpainted if marks.curves > pdf_pictures.CURVES_OF_TEXT else ()), set[int]()
    is_scan = pdf_pictures.cover(marks.pictures, page) > 0.5
    near = _finder(texts) if marks.pictures else None
    for number, (picture, box) in enumerate(marks.pictures):
        met = set(near(box)) if near else set()
        under = {at for at in met if texts[at].pictures_below <= number}
        transcript |= met & unpainted
        if under and (is_scan or pdf_pictures.looks_like_text(picture)):
            transcript |= under
        else:
            covered |= under
    return transcript, covered


def _by_covers(texts: Sequence[Text], colours: Sequence[Colour], marks: Marks) -> set[int]:
    """The text that is under a filled shape, or on one of its own colour."""
    if len(marks.covers) > _MOST_COVERS:
        return set(range(len(texts)))
    inks = set(colours)
    like = {
        colour: {ink for ink in inks if _are_alike(ink, colour)}
        for colour in {cover.colour for cover in marks.covers}
    }
    covers = [cover for cover in marks.covers if cover.texts_below or like[cover.colour]]
    near = _finder(texts) if covers else None
    return {
        at
        for cover in covers
        for at in (near(cover.box) if near else ())
        if texts[at].order < cover.texts_below or colours[at] in like[cover.colour]
    }


def _finder(texts: Sequence[Text]) -> Callable[[Box], Iterator[int]]:
    """Gives the indexes of the texts that overlap a box."""
    order = sorted(range(len(texts)), key=lambda at: texts[at].box.bottom)
    bottoms = [texts[at].box.bottom for at in order]
    tallest = max((text.box.top - text.box.bottom for text in texts), default=0)

    def near(box: Box) -> Iterator[int]:
        level = order[bisect_left(bottoms, box.bottom - tallest) : bisect_left(bottoms, box.top)]
        return (at for at in level if _overlap(texts[at].box, box))

    return near


def _letters(textpage: Any, texts: Sequence[Text]) -> list[tuple[int, Box]]:
    """The index and the place of each letter of these texts."""
    wanted, letters = {ctypes.addressof(text.thing.contents) for text in texts}, []
    for at in range(textpage.count_chars() if wanted else 0):
        thing = raw.FPDFText_GetTextObject(textpage.raw, at)
        if thing and ctypes.addressof(thing.contents) in wanted:
            code = raw.FPDFText_GetUnicode(textpage.raw, at)
            if not chr(min(code, 0xFFFF)).isspace():
                letters.append((at, Box(*textpage.get_charbox(at))))
    return letters


def _contrast(
    page: Any, box: Box, letters: Sequence[tuple[int, Box]], *, without: Sequence[Text]
) -> Callable[[Box], bool]:
    """Tells whether those texts change a letter's place. With no texts, whether the place has any detail."""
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
            raw.FPDFPageObj_SetIsActive(text.thing, False)
        image = ImageChops.difference(image, drawn()[0])
        for text in without:
            raw.FPDFPageObj_SetIsActive(text.thing, True)

    def shows(place: Box) -> bool:
        left, top = places.to_bitmap(place.left, place.top)
        right, bottom = places.to_bitmap(place.right, place.bottom)
        ranges = image.crop((left, top, max(right, left + 1), max(bottom, top + 1))).getextrema()
        return any(high - (0 if without else low) > _FAINT for low, high in ranges)

    return shows


def _are_alike(one: Colour, other: Colour) -> bool:
    return all(abs(one[channel] - other[channel]) < _ALIKE for channel in range(3))


def _overlap(one: Box, other: Box, least: float = _GRAZE) -> bool:
    return (
        one.left + least < other.right
        and other.left + least < one.right
        and one.bottom + least < other.top
        and other.bottom + least < one.top
    )


def _is_within(box: Box, page: Box) -> bool:
    return (
        page.left <= box.left and box.right <= page.right and page.bottom <= box.bottom <= box.top <= page.top
    )
