"""RTF, through anydoc, as it would print with its tracked changes accepted.

anydoc reads deleted and hidden words as if they were in force, joins a raised digit to its figure, and drops
symbols, check boxes, comments and page headers. So we first write those out in the RTF itself.
"""

import re
from dataclasses import dataclass, replace
from typing import BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import blocks, limits
from leafscar.readers.draft import Draft
from leafscar.readers.pictures import write_pictures
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import HIDDEN_TEXT
from leafscar.readers.symbols import in_font, is_symbolic

_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d{1,10})? ?|\\'[0-9a-fA-F]{2}|\\.?|[{}]|[^\\{}]+", re.DOTALL)
_FONT = re.compile(rb"\\f(\d+)(?:\\[a-z]+-?\d* ?|\{[^{}]*\}|\s)*+([^\\{};]+)")
_GROUP = rb"\{(?:[^{}]++|%s)*+\}"
# What a group holds, up to five groups deep.
_INSIDE = rb"(?:[^{}]++|%s)*+" % (_GROUP % (_GROUP % (_GROUP % (_GROUP % rb"\{[^{}]*+\}"))))
_FONT_TABLE = re.compile(rb"\{\\fonttbl%s\}" % _INSIDE)
_COLOUR_TABLE = re.compile(rb"\{\\colortbl(%s)\}" % _INSIDE)
_BRIGHT = re.compile(rb"\\(?:red|green|blue)2(?:4[3-9]|5\d)")
_BACKDROP = re.compile(
    rb"\\(?:(?:cb|highlight|[a-z]{0,6}(?:cbpat|shading|shdng)[a-z]{0,6})[1-9]|shp\b|background\b)"
)
_FIELD = re.compile(rb"\{\\field\b%s\}" % _INSIDE)
_SYMBOL = re.compile(rb'SYMBOL\s+(\d{1,5})\s+\\\\f\s+"([^"]+)"')
_CHARACTER_WORDS = (
    b"u",
    b"tab",
    b"emdash",
    b"endash",
    b"lquote",
    b"rquote",
    b"ldblquote",
    b"rdblquote",
    b"bullet",
)
# The groups that stand outside the body: where each goes, and what is written before and after it.
_ASIDES = {
    **{b"header" + page: ("Page header", b"", rb"\par") for page in (b"", b"l", b"r", b"f")},
    **{b"footer" + page: ("Page footer", b"", rb"\par") for page in (b"", b"l", b"r", b"f")},
    b"atnauthor": ("Comments", b"Comment by ", b": "),
    b"annotation": ("Comments", b"", rb"\par"),
}
_UNSET = 25  # As a form field's result, where its default holds.
_SHOWN_AGAIN = (b"shptxt", b"shpinst", b"nesttableprops")  # Text, within a group that a reader may skip.


def read_rtf(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, draft = limits.read_binary(file).lstrip(b"\xef\xbb\xbf \r\n"), Draft()
    limits.check_count(data.count(b"\\") + data.count(b"{"), limits.MAX_RTF_WORDS, "RTF control words")
    if not data.startswith(rb"{\rtf"):
        raise InvalidArgument(r"It does not begin with {\rtf, as RTF does. Check its extension.")
    rewritten = _Rewritten(draft, _FIELD.sub(_answer, data))
    document = blocks.parse(bytes(rewritten.body), "rtf")
    blocks.Writer(draft, document).write()
    for heading, content in rewritten.asides.items():
        blocks.Writer(aside := Draft(), blocks.parse(rewritten.preamble + content + b"}", "rtf")).write()
        draft.aside(heading, dict.fromkeys(aside.text().split("\n\n")))
    write_pictures(draft, ((f"image {asset.id + 1}", asset.data) for asset in document.assets), reading)
    return draft


@dataclass(slots=True)
class _Group:
    """What is in force between a pair of braces."""

    out: bytearray
    closing: bytes = b""
    is_text: bool = True
    deleted: bool = False
    hidden: bool = False
    white: bool = False
    tiny: bool = False
    raised: bool = False
    font: str = ""
    """If it is one of symbols."""
    fallback: int = 1
    """How many characters follow a Unicode one, for readers that do not know it."""


class _Rewritten:
    def __init__(self, draft: Draft, data: bytes) -> None:
        self.body = bytearray()
        self.asides: dict[str, bytearray] = {}
        fonts = found[0] if (found := _FONT_TABLE.search(data)) else b""
        self.preamble = (
            rb"{\rtf1" + b"".join(re.findall(rb"\\(?:ansicpg|deff)\d+", data[:200])) + fonts + b" "
        )
        """What an aside needs before it to be a file of its own: the code page, and the fonts."""
        self._draft, self._data, self._groups = draft, data, [_Group(self.body)]
        names = ((int(number), name.decode("latin-1").strip()) for number, name in _FONT.findall(fonts))
        self._fonts = {number: name for number, name in names if is_symbolic(name)}
        colours = (
            found[1].split(b";")
            if (found := _COLOUR_TABLE.search(data)) and not _BACKDROP.search(data)
            else []
        )
        self._whites = {n for n, colour in enumerate(colours) if len(_BRIGHT.findall(colour)) == 3}
        """The numbers of the colours that cannot be seen, in a file with no shading or shapes."""
        self._in_figure, self._skip, self._at = False, 0, 0
        while token := _TOKEN.match(data, self._at):
            self._at = token.end()
            self._take(token)
        if len(self._groups) > 1:
            draft.gaps.append("It is cut short. Save it again from its source.")

    def _take(self, token: re.Match[bytes]) -> None:
        group, whole = self._groups[-1], token[0]
        if whole == b"{":
            group.out += whole
            self._groups.append(replace(group, closing=b""))
            limits.check_count(len(self._groups), limits.MAX_RTF_DEPTH, "groups within each other")
        elif whole == b"}":
            self._close()
        elif whole == rb"\*":
            group.is_text = False
            group.out += whole
        elif token[1] and token[1] not in _CHARACTER_WORDS:
            group.out += whole
            self._obey(group, token[1], int(token[2] or 1))
        elif group.is_text:
            self._write(group, token)
        else:
            group.out += whole

    def _close(self) -> None:
        if len(self._groups) > 1:
            group = self._groups.pop()
            group.out += group.closing + b"}" if group.closing else b""
            self._groups[-1].out += b"}"

    def _write(self, group: _Group, token: re.Match[bytes]) -> None:
        text = token[0].strip(b"\r\n") if token[0][0] in b"\r\n" else token[0]
        if group.deleted or group.hidden or group.white or group.tiny:
            if not group.deleted and text.strip():
                self._draft.notice(HIDDEN_TEXT)
            group.out += b"{}"  # Else the word before would run on into the text after.
        elif group.font:
            group.out += self._symbols(group, token)
        else:
            is_figure = group.raised and text.lstrip(b"-")[:1].isdigit()
            group.out += b"^" + text if is_figure and not self._in_figure else token[0]
            self._in_figure = is_figure or (self._in_figure and not text)

    def _symbols(self, group: _Group, token: re.Match[bytes]) -> bytes:
        if token[1] == b"u":
            self._skip = group.fallback
            return _escaped(in_font(chr(int(token[2] or 0) & 0xFFFF), group.font))
        if token[0].startswith(b"\\") and not token[0].startswith(rb"\'"):
            return token[0]
        codes = (
            bytes.fromhex(token[0][2:].decode()) if token[0].startswith(rb"\'") else token[0].strip(b"\r\n")
        )
        shown, self._skip = codes[self._skip :], max(0, self._skip - len(codes))
        return _escaped(in_font(shown.decode("latin-1"), group.font))

    def _obey(self, group: _Group, word: bytes, value: int) -> None:
        match word:
            case b"plain":
                group.deleted = group.hidden = group.white = group.tiny = group.raised = False
                group.font = ""
            case b"deleted":
                group.deleted = bool(value)
            case b"v":
                group.hidden = bool(value)
            case b"cf":
                group.white = value in self._whites
            case b"fs":
                group.tiny = 0 < value <= 2  # Half points.
            case b"super" | b"up" | b"nosupersub" | b"sub":
                group.raised = word in (b"super", b"up") and value > 0
            case b"f":
                group.font = self._fonts.get(value, "")
            case b"uc":
                group.fallback = value
            case b"bin":
                group.out += self._data[self._at : self._at + max(0, value)]
                self._at += max(0, value)
            case b"fonttbl" | b"stylesheet" | b"pict" | b"info":
                group.is_text = False
            case b"object":
                self._draft.notice("Its embedded objects and equations are not read.")
            case _ if word in _SHOWN_AGAIN:
                group.is_text = True
            case _ if word in _ASIDES:
                heading, opening, closing = _ASIDES[word]
                out = self.asides.setdefault(heading, bytearray())
                out += rb"{\pard\plain " + opening
                self._groups[-1] = _Group(out, closing, fallback=group.fallback)


def _answer(field: re.Match[bytes]) -> bytes:
    """What a symbol, a check box or a drop-down list shows. Other fields keep that as text."""
    code = field[0].replace(b"\r", b"").replace(b"\n", b"")
    if symbol := _SYMBOL.search(code):
        return _escaped(in_font(chr(int(symbol[1])), symbol[2].decode("latin-1")))
    settings = {name: int(value) for name, value in re.findall(rb"\\ff(type|res|defres)(\d{1,3})", code)}
    chosen = settings.get(b"defres", 0) if settings.get(b"res", _UNSET) == _UNSET else settings[b"res"]
    if b"FORMCHECKBOX" in code:
        return _escaped("☒" if chosen else "☐") if settings else b"{[check box]}"  # Some save no state.
    if b"FORMDROPDOWN" in code:
        return b"{%s}" % b"".join(re.findall(rb"\\ffl\b ?([^{}]*)", code)[chosen:][:1])
    return field[0]


def _escaped(text: str) -> bytes:
    return rb"{\uc0%s}" % b"".join(rb"\u%d " % ord(character) for character in text)
