"""Documents that each carry a word of their own, and a model that quotes those words when it thinks."""

import re
from functools import cache
from random import Random

from leafscar.cli import sample
from leafscar.readers import read_paths
from leafscar.v1.corpus_pb2 import Document
from tests.support.completions import answer, calls, grep, prune, read, search

MARKER = r"zq0\d{6}x"
"""In every passage of one document, and in no query or id: a plain erasure keeps those."""


def marker(number: int) -> str:
    return f"zq{number:07}x"


def markers_in(text: str) -> set[str]:
    return set(re.findall(MARKER, text))


def quoting(text: str) -> str:
    return f"So far: {' '.join(sorted(markers_in(text)))}."


def query(dice: Random) -> str:
    return dice.choice(_samples()).title


def document(dice: Random, document_id: str, word: str, revision: int) -> Document:
    """One in twenty has several chunks."""
    sources = dice.choices(_samples(), k=12 if dice.random() < 0.05 else 1)
    return Document(
        id=document_id,
        title=f"{sources[0].title} {word}",
        text="\n\n".join(f"Filed as {word}. {source.text}" for source in sources),
        metadata={"file": word, "revision": revision},
    )


@cache
def _samples() -> list[Document]:
    return list(read_paths([sample.FOLDER]))


def _ids(prompt: str) -> list[str]:
    return re.findall(r"DOCUMENT ID: (\d+_\d+)", prompt)


SCRIPT = [
    calls(search("pension payments"), search("liability ceiling")),
    lambda prompt: calls(
        grep("Kestrel"), read(_ids(prompt)[0]), prune(*_ids(prompt)[-3:]), thought=quoting(prompt)
    ),
    lambda prompt: answer(*_ids(prompt)[:3], thought=quoting(prompt)),
]
