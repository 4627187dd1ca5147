"""HTML, as a browser would lay its text out."""

import base64
import binascii
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

from lxml import etree

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.grid import Cell, Row, lay_out
from leafscar.readers.pictures import write_pictures
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import Run, all_bold, marked
from leafscar.readers.tables import nested, write_rows
from leafscar.readers.web_marks import whole, write_out_marks
from leafscar.readers.web_pages import Block, heading_level, without_margins
from leafscar.readers.web_styles import apply_style_sheets
from leafscar.readers.web_text import HEADINGS, NEW_PAGE, NEW_PARAGRAPH, QUOTE, UNQUOTE, Look, flow, is_hidden
from leafscar.readers.web_visibility import WHITE, Ink

_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_SELF_CLOSED = re.compile(r"<(title|script|style|textarea|iframe)\b[^<>]*/>")  # Only XHTML may.
_WIDEST_SPAN = 1000  # As in a browser.
_LINKS_TO_SHEETS = etree.XPath("boolean(//link[contains(translate(@rel, 'STYLEH', 'styleh'), 'stylesheet')])")
_HAS_LOOSE_TEXT = etree.XPath(
    "boolean((. | thead | tbody | tfoot | tr | */tr)/node()[self::text() or not(self::thead or self::tbody"
    " or self::tfoot or self::tr or self::td or self::th or self::caption)][normalize-space()])"
)


def read_html(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, draft = file.read(limits.MAX_MARKUP_BYTES + 1), Draft()
    limits.Markup().count(data)
    write_html(
        draft, decode(data, declared_charset(data), encoding=reading.encoding, notice=draft.notice), reading
    )
    return draft


def declared_charset(markup: bytes) -> str | None:
    declared = _CHARSET.search(markup[:4096])
    return declared[1].decode() if declared else None


def write_html(
    draft: Draft, html: str, reading: Reading = USUAL, *, css: str = "", is_mail: bool = False
) -> None:
    """`css` is that of the style sheets that it links to. In mail, what is quoted starts with `>`."""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # The parser would drop whatever follows these end tags, and a browser shows it.
    html = re.sub(r"(?i)</(?:body|html)\s*>", "", _SELF_CLOSED.sub("", html))
    root = etree.fromstring(limits.Markup().count(html.encode()) or b" ", parser)
    if any(entry.level_name == "FATAL" for entry in parser.error_log):
        raise InvalidArgument("Its HTML is nested too deeply to read. Save it again from a browser.")
    if root is None:
        return
    draft.title = draft.title or root.findtext(".//head/title") or ""
    etree.strip_tags(root, "form")  # Older pages put one between a table and its rows.
    apply_style_sheets(root, css)
    write_out_marks(root)
    lacks_sheets = not css and _LINKS_TO_SHEETS(root)
    if lacks_sheets:
        draft.notice("The style sheets that it links to are not fetched, so any text that they hide is read.")
    page = Look(ink=Ink(background=None if lacks_sheets else WHITE))
    blocks, margins = without_margins(list(_blocks(draft, root, page)))
    tagged = sum(block.structure[0].tag in HEADINGS for block in blocks if block.structure)
    has_headings = is_mail or tagged > 1  # One alone is the title.
    for block in blocks:
        if is_mail and block.quoted:
            _write_quoted(draft, block)
        elif block.structure:
            _write_structure(draft, *block.structure)
        elif not has_headings and (level := heading_level(block)):
            draft.heading(block.text, level=level + 1)
        else:
            draft.paragraph(block.text)
    draft.aside("Page header and footer", margins)
    write_pictures(draft, _pictures(root), reading)


def _blocks(draft: Draft, root: Any, page: Look) -> Iterator[Block]:
    runs: list[Run] = []
    quoted = 0
    pieces = flow(
        draft, root, page, lambda element: element.tag in (*HEADINGS, "pre") or _holds_data(element)
    )
    for piece in chain(pieces, [NEW_PARAGRAPH]):
        if isinstance(piece, Run) and piece != NEW_PARAGRAPH:
            runs.append(piece)
            continue
        if runs and (text := _tidy(runs).strip()):
            yield Block(text, all_bold(runs), quoted)
        runs.clear()
        quoted += (piece is QUOTE) - (piece is UNQUOTE)
        if piece is NEW_PAGE:
            yield Block(is_break=True)
        elif not isinstance(piece, Run):
            yield Block(_heading(*piece), quoted=quoted, structure=piece)


def _heading(element: Any, outer: Look) -> str:
    """A filing may set its running head as one."""
    return one_line(marked(_runs(Draft(), element, outer))) if element.tag in HEADINGS else ""


def _write_quoted(draft: Draft, block: Block) -> None:
    quotation = Draft()
    if block.structure:
        _write_structure(quotation, *block.structure)
    else:
        quotation.write(block.text)
    draft.paragraph(textwrap.indent(quotation.text(), ">" * block.quoted + " "))
    for notice in quotation.notices:
        draft.notice(notice)


def _write_structure(draft: Draft, element: Any, outer: Look) -> None:
    if element.tag == "pre":
        draft.paragraph(marked(_runs(draft, element, outer)))
    elif element.tag == "table":
        for caption in element.findall("caption"):
            draft.paragraph(one_line(marked(_runs(draft, caption, outer))))
        write_rows(draft, _rows(draft, element, outer))
    elif heading := one_line(marked(_runs(draft, element, outer))):
        draft.heading(heading, level=HEADINGS.index(element.tag) + 1)
        if element.tag == "h1" and not draft.title.strip():
            draft.title = heading


def _tidy(runs: list[Run]) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(one_line, marked(runs).split("\n"))))


def _runs(draft: Draft, element: Any, outer: Look) -> Iterator[Run]:
    for piece in flow(draft, element, outer, lambda each: _holds_data(each) and each.find("caption") is None):
        yield piece if isinstance(piece, Run) else Run(nested(_rows(draft, *piece)))


def _holds_data(element: Any) -> bool:
    """Mail and older pages use tables for layout. Those hold headings or bare tables, or have one column."""
    if element.tag != "table" or element.get("role") == "presentation" or _HAS_LOOSE_TEXT(element):
        return False
    rows = _own_rows(element)
    if sum(len(row) > 1 for row in rows) < 2 or next(element.iterdescendants(*HEADINGS), None) is not None:
        return False
    if (inner := next(element.iterdescendants("table"), None)) is None:
        return True
    is_ruled = whole(element.get("border"), 0) > 0
    return any(row.find("th") is not None for row in rows) or (is_ruled and _holds_data(inner))


def _own_rows(table: Any) -> list[Any]:
    """A footer comes last, wherever it is written."""
    groups = sorted(table.iterchildren("tr", "thead", "tbody", "tfoot"), key=lambda each: each.tag == "tfoot")
    return [row for group in groups for row in ([group] if group.tag == "tr" else group.iterchildren("tr"))]


def _rows(draft: Draft, table: Any, outer: Look) -> Iterator[Row]:
    def cells(row: Any) -> Iterator[Cell]:
        group = outer.within(table).within(row.getparent())
        if is_hidden(draft, row, group) or is_hidden(draft, row, look := group.within(row)):
            return
        for element in row.iterchildren("td", "th"):
            if not is_hidden(draft, element, look.within(element)):
                runs = list(_runs(draft, element, look)) if len(element) or element.text else []
                yield Cell(
                    one_line(marked(runs)),
                    columns=min(whole(element.get("colspan"), 1) or 1, _WIDEST_SPAN),
                    rows=whole(element.get("rowspan"), 1) or 1,
                    bold=all_bold(runs),
                    heads=element.tag == "th" or row.getparent().tag == "thead",
                )

    rows = ((row, list(cells(row))) for row in _own_rows(table))
    return lay_out(draft, enumerate(laid for row, laid in rows if laid or not len(row)))


def _pictures(root: Any) -> Iterator[tuple[str, bytes]]:
    """Those that are in the file itself."""
    for number, image in enumerate(root.iter("img"), 1):
        kind, _, data = image.get("src", "").partition(";base64,")
        if data and kind.startswith("data:image/"):
            with suppress(binascii.Error):
                yield f"image {number}", base64.b64decode(data)
