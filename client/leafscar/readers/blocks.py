"""What anydoc makes of a document, as text."""

from collections.abc import Iterable, Iterator

import anydoc
from anydoc import Block, Inline, Table

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.grid import Cell, Row, lay_out
from leafscar.readers.numerals import spell
from leafscar.readers.runs import Run, all_bold, marked
from leafscar.readers.tables import nested, write_rows

_STYLES = {
    "lower_alpha": "lowerLetter",
    "upper_alpha": "upperLetter",
    "lower_roman": "lowerRoman",
    "upper_roman": "upperRoman",
}


def parse(data: bytes, kind: anydoc.Format) -> anydoc.Document:
    try:
        return anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise InvalidArgument(limits.ENCRYPTED) from None
    except anydoc.ResourceLimitError as error:
        raise InvalidArgument(f"It is over a limit of its reader ({error}). Split it into several.") from None


def labelled(blocks: Iterable[Block], label: str = "") -> Iterator[tuple[str, Block]]:
    """The blocks with lists opened out. The first of each item has its label."""
    for block in blocks:
        if items := block.list:
            for number, item in enumerate(items.items, items.start):
                usual = (
                    "-" if items.marker == "bullet" else f"{spell(number, _STYLES.get(items.marker, ''))}."
                )
                yield from labelled(item.blocks, item.marker_label or usual)
        elif block.kind == "block_quote":
            yield from labelled(block.blocks or (), label)
        else:
            yield label, block
        label = ""


class Writer:
    def __init__(self, draft: Draft, document: anydoc.Document) -> None:
        self._draft, self._document = draft, document
        self._note_numbers = {note.id: number for number, note in enumerate(document.notes, 1)}

    def write(self) -> None:
        for label, block in labelled(self._document.blocks):
            if block.table:
                write_rows(self._draft, self._rows(block.table))
            elif block.kind == "heading" and (heading := one_line(marked(self._runs(label, block)))):
                self._draft.heading(heading, level=block.level or 1)
            else:
                self._draft.paragraph(marked(self._runs(label, block)))
        notes = enumerate(self._document.notes, 1)
        self._draft.aside(
            "Footnotes", (f"{n} {one_line(marked(self._flat(note.blocks)))}" for n, note in notes)
        )

    def _runs(self, label: str, block: Block) -> Iterator[Run]:
        yield Run(f"{label} " if label else "", bold=True)
        yield Run(nested(self._rows(block.table)) if block.table else block.text or "")
        yield from self._inlines(block.content or ())

    def _inlines(self, inlines: Iterable[Inline]) -> Iterator[Run]:
        for inline in inlines:
            match inline.kind:
                case "link":
                    yield from self._inlines(inline.content or ())
                case "note_ref":
                    yield Run(str(self._note_numbers.get(inline.note_id or "", "")), raised=True)
                case "line_break":
                    yield Run("\n")
                case "checkbox":
                    yield Run("☒" if inline.checked else "☐")
                case _:
                    style = inline.style
                    yield Run(
                        inline.text or "",
                        struck=bool(style and style.strike),
                        bold=bool(style and style.bold),
                    )

    def _flat(self, blocks: Iterable[Block]) -> Iterator[Run]:
        for label, block in labelled(blocks):
            yield from (*self._runs(label, block), Run(" "))

    def _rows(self, table: Table) -> Iterator[Row]:
        def cells(slots: list[anydoc.CellSlot]) -> Iterator[Cell]:
            for column, slot in enumerate(slots):
                if cell := slot.cell:
                    runs = list(self._flat(cell.blocks))
                    yield Cell(
                        one_line(marked(runs)), column, cell.col_span, cell.row_span, bold=all_bold(runs)
                    )

        return lay_out(self._draft, enumerate(list(cells(slots)) for slots in table.grid))
