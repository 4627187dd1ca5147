"""What office-oxide makes of a DOC or a presentation, as text."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import office_oxide

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.draft import Draft, comment, one_line
from leafscar.readers.grid import Cell, Row, lay_out
from leafscar.readers.pictures import write_pictures
from leafscar.readers.reading import Reading
from leafscar.readers.runs import Run, all_bold, marked
from leafscar.readers.symbols import in_font
from leafscar.readers.tables import nested, write_rows

Element = dict[str, Any]


def parse(data: bytes, kind: Literal["doc", "ppt", "pptx"]) -> Any:
    try:
        with office_oxide.Document.from_bytes(data, kind) as document:
            return json.loads(document.to_ir_json())
    except office_oxide.OfficeOxideError as error:
        if "encrypt" in str(error).lower() or "password" in str(error).lower():
            raise InvalidArgument(limits.ENCRYPTED) from None
        raise


class Writer:
    """Writes the body as it comes, and keeps notes, comments and pictures for the end."""

    def __init__(self, draft: Draft, label: Callable[[str, bool], str] = lambda text, is_item: "") -> None:
        """`label` gives the number of a heading or a list item with this text."""
        self._draft, self._label = draft, label
        self.notes: list[str] = []
        self.comments: list[str] = []
        self._pictures: list[tuple[str, bytes]] = []
        self.place = ""
        """Where the elements are, for the names of their pictures."""

    def write(self, elements: Iterable[Element], *, outline: bool) -> None:
        """With `outline`, each heading starts a section."""
        for element, runs in self._blocks(elements):
            if element["type"] == "table":
                write_rows(self._draft, self._rows(element))
            elif outline and element["type"] == "heading" and (heading := one_line(marked(runs))):
                self._draft.heading(heading, level=element.get("level", 1))
            else:
                self._draft.paragraph(marked(runs))

    def text(self, elements: Iterable[Element]) -> str:
        """On one line."""
        return one_line(marked(self._flat(elements)))

    def write_pictures(self, reading: Reading) -> None:
        write_pictures(self._draft, self._pictures, reading)

    def _blocks(
        self, elements: Iterable[Element], is_item: bool = False
    ) -> Iterator[tuple[Element, list[Run]]]:
        for element in elements:
            match element["type"]:
                case "paragraph" | "heading":
                    runs = list(self._runs(element))
                    is_counted = is_item or element["type"] == "heading"
                    label = self._label("".join(run.text for run in runs), is_item) if is_counted else ""
                    yield element, [Run(f"{label} " if label else "", bold=True), *runs]
                case "table":
                    yield element, []
                case "list":
                    yield from self._items(element)
                case "footnote" | "endnote":
                    self._keep_note(element)
                case "image":
                    self._keep_picture(element)
                case _:  # Such as a text box, or code.
                    content = element.get("content") or []
                    yield from (
                        [(element, [Run(content)])] if isinstance(content, str) else self._blocks(content)
                    )
            is_item = False

    def _items(self, items: Element) -> Iterator[tuple[Element, list[Run]]]:
        for item in items.get("items") or ():
            yield from self._blocks(item.get("content") or (), is_item=True)
            yield from self._items(item.get("nested") or {})

    def _runs(self, paragraph: Element) -> Iterator[Run]:
        for each in paragraph.get("content") or ():
            yield Run(
                in_font(each.get("text", ""), each.get("font_name") or "")
                if each["type"] != "line_break"
                else "\n",
                struck=bool(each.get("strikethrough")),
                raised=each.get("vertical_align") == "superscript",
                bold=bool(each.get("bold")),
            )

    def _flat(self, elements: Iterable[Element]) -> Iterator[Run]:
        for element, runs in self._blocks(elements):
            yield from [Run(nested(self._rows(element)))] if element["type"] == "table" else runs
            yield Run(" ")

    def _rows(self, table: Element) -> Iterator[Row]:
        def cells(row: Element) -> Iterator[Cell]:
            for cell in row.get("cells") or ():
                runs = list(self._flat(cell.get("content") or ()))
                # PowerPoint marks a header on every new table, so here it is only a hint.
                bold = all_bold(runs) or bool(row.get("is_header"))
                yield Cell(one_line(marked(runs)), columns=cell["col_span"], rows=cell["row_span"], bold=bold)

        return lay_out(self._draft, enumerate(list(cells(row)) for row in table.get("rows") or ()))

    def _keep_note(self, note: Element) -> None:
        text = self.text(note.get("content") or ())
        if note.get("author") or "comment" in (note.get("marker") or "").lower():
            self.comments.append(comment(text, note.get("author") or ""))
        else:
            self.notes.append(text)

    def _keep_picture(self, image: Element) -> None:
        if image.get("data"):
            name = f"image {len(self._pictures) + 1}{self.place}"
            self._pictures.append((name, base64.b64decode(image["data"])))
        elif "OLE" in (image.get("alt_text") or ""):
            self._draft.notice(f"An embedded object{self.place} is not read.")
