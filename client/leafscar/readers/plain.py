"""Text and Markdown. The text stays as it was written, but for a terminal's colours."""

import re
from typing import BinaryIO

from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft
from leafscar.readers.reading import USUAL, Reading

_FRONT_MATTER = re.compile(r"---[ \t]*\n((?:[\w-]+:.*\n)(?:.*\n){0,200}?)(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
# And any other order to a terminal, as in a log.
_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B|\][^\a\x1b\n]*(?:\a|\x1b\\))")
_TITLE = re.compile(r"^title:[ \t]*(.*)", re.MULTILINE)
_BLOCK = re.compile(
    r"""
      ^[ ]{0,3}(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n (?s:.*?) (?:^[ ]{0,3}(?P=fence)[`~]*+[ \t]*+$|\Z)
    | ^[ ]{0,3}(?P<hashes>\#{1,6})[ \t]+(?P<after>\S.*)$
    | (?:\A|(?<=\n\n))(?P<above>\w.*)\n(?P<rule>={3,}|-{3,})[ \t]*$
    """,
    re.MULTILINE | re.VERBOSE,
)


def read_text(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft = Draft()
    draft.write(_COLOUR.sub("", decode(file.read(), encoding=reading.encoding, notice=draft.notice)))
    return draft


def read_markdown(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft = Draft()
    text = decode(file.read(), encoding=reading.encoding, notice=draft.notice)
    front = _FRONT_MATTER.match(text)
    if front and (title := _TITLE.search(front[1])):
        draft.title = title[1].strip().strip("\"'")
    written = 0
    for block in _BLOCK.finditer(text, front.end() if front else 0):
        if block["fence"]:  # Within code, a line that starts with # is no heading.
            continue
        heading = (block["above"] or re.sub(r" #+$", "", block["after"].rstrip())).strip()
        draft.write(text[written : block.start()])
        level = len(block["hashes"]) if block["hashes"] else 1 if "=" in block["rule"] else 2
        draft.heading(heading, block[0], level)
        written = block.end()
        if not draft.title and level == 1:
            draft.title = heading
    draft.write(text[written:])
    return draft
