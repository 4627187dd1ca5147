"""The text of OpenDocument paragraphs and cells, with tracked changes accepted."""

import re
from collections.abc import Iterator
from typing import Any

from leafscar.readers.draft import Draft, one_line
from leafscar.readers.opendocument_styles import DRAW, OFFICE, TABLE, TEXT, Look, Styles, run_in
from leafscar.readers.runs import HIDDEN_TEXT, Run, marked

PARAGRAPHS = frozenset((f"{TEXT}p", f"{TEXT}h"))
NOTE, ANNOTATION = f"{TEXT}note", f"{OFFICE}annotation"
ROW, CELLS = f"{TABLE}table-row", (f"{TABLE}table-cell", f"{TABLE}covered-table-cell")
_ELSEWHERE = frozenset(
    (ANNOTATION, f"{TEXT}tracked-changes", f"{TEXT}number", f"{TEXT}ruby-text", f"{OFFICE}binary-data")
)
_CHARACTERS = {f"{TEXT}s": " ", f"{TEXT}tab": "\t", f"{TEXT}line-break": "\n"}
_SPACE = re.compile(r"[ \t\r\n]+")


class Text:
    def __init__(self, styles: Styles, draft: Draft) -> None:
        self.styles, self._draft = styles, draft

    def find(self, parent: Any, tags: frozenset[str]) -> Iterator[Any]:
        """The outermost printed descendants with one of these tags."""
        for child in parent:
            if child.tag in tags:
                yield child
            elif child.get(f"{TEXT}display") == "none":
                self._draft.notice(HIDDEN_TEXT)
            elif child.tag not in _ELSEWHERE:
                yield from self.find(child, tags)

    def of(self, paragraph: Any) -> str:
        return marked(self.runs(paragraph, {})).strip()

    def within(self, parent: Any) -> str:
        """That of all its paragraphs, on one line."""
        return one_line(" ".join(map(self.of, self.find(parent, PARAGRAPHS))))

    def runs(self, element: Any, look: Look) -> Iterator[Run]:
        if name := element.get(f"{TEXT}style-name"):
            look = look | self.styles.look("paragraph" if element.tag in PARAGRAPHS else "text", name)
        yield self._run(element.text, look)
        for child in element:
            yield from self._inline(child, look)
            yield self._run(child.tail, look)

    def _inline(self, element: Any, look: Look) -> Iterator[Run]:
        if element.tag in _CHARACTERS:
            yield run_in(look, _CHARACTERS[element.tag])
        elif element.tag == NOTE:
            yield Run(f"^{element.findtext(f'{TEXT}note-citation', '')}")
        elif element.tag.startswith(DRAW):
            yield from (Run(f"\n{self.of(boxed)}\n") for boxed in self.find(element, PARAGRAPHS))
        elif element.get("{urn:openoffice:names:experimental:ooo-ms-interop:xmlns:field:1.0}type"):
            yield Run(_answer(element))
        elif element.tag not in _ELSEWHERE:
            yield from self.runs(element, look)

    def _run(self, text: str | None, look: Look) -> Run:
        if text and self.styles.hides(look):
            if text.strip():
                self._draft.notice(HIDDEN_TEXT)
            return Run(" " if text.isspace() else "")
        return run_in(look, _SPACE.sub(" ", text)) if text else Run("")


def remark(annotation: Any, text: Text) -> tuple[str, str]:
    """A comment's author and text."""
    return annotation.findtext("{*}creator", ""), text.within(annotation)


def count(element: Any, what: str) -> int:
    """Such as of `columns-repeated` or `rows-spanned`."""
    return max(1, int(element.get(f"{TABLE}number-{what}", 1)))


def _answer(field: Any) -> str:
    """That of a check box or a drop-down list from Word."""
    pairs = ({name.rpartition("}")[2]: value for name, value in each.items()} for each in field)
    settings = [(each.get("name"), each.get("value", "")) for each in pairs]
    if any(value.endswith("FORMCHECKBOX") for value in field.values()):
        return "☒" if ("Checkbox_Checked", "true") in settings else "☐"
    chosen = int(dict(settings).get("Dropdown_Selected", 0))
    return "".join([value for name, value in settings if name == "Dropdown_ListEntry"][chosen:][:1])
