"""Questions whose evidence is spans of documents, as in a `questions.jsonl`."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from leafscar.errors import InvalidArgument
from leafscar.evaluation.beir import Query
from leafscar.evaluation.files import numbered_lines
from leafscar.readers.draft import well_formed

_SHAPE = '{"document": "a.pdf", "start": 0, "end": 90} or {"document": "a.pdf", "quote": "..."}'
_TEXTS_KEPT = 32
_LAST_SPACE = 100  # The white space that a document ends in is not stored, and a span may take some in.


class Span(NamedTuple):
    document: str
    start: int
    end: int


class Quote(NamedTuple):
    document: str
    words: str


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    evidence: tuple[Span | Quote, ...]
    source: str = ""
    """The file and line that the question came from."""

    @property
    def query(self) -> Query:
        """The question as a query, with labels on whole documents."""
        return Query(self.id, self.text, {each.document: 1 for each in self.evidence})


def load_questions(path: Path) -> list[Question]:
    questions: dict[str, Question] = {}
    for number, line in numbered_lines(path):
        with _blaming(source := f"{path}:{number}"):
            question = _question(line, str(number), source)
            if earlier := questions.get(question.id):
                raise InvalidArgument(f"Its id is also that of {earlier.source}.")
        questions[question.id] = question
    if not questions:
        raise InvalidArgument(f"{path} has no questions.")
    return list(questions.values())


def locate(questions: list[Question], text_of: Callable[[str], str]) -> dict[str, list[Span]]:
    """Each question's evidence, by its id, checked against the documents' text."""
    text_of, located = lru_cache(_TEXTS_KEPT)(text_of), {}
    for question in sorted(questions, key=lambda question: [each.document for each in question.evidence]):
        with _blaming(question.source):
            located[question.id] = [_within(text_of(each.document), each) for each in question.evidence]
    return located


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except InvalidArgument as error:
        raise InvalidArgument(f"{source}: {error}") from None


def _question(line: str, default_id: str, source: str) -> Question:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise InvalidArgument("It is not JSON. Each line must be one whole object.") from None
    match record:
        case {"question": str(text), "evidence": list(evidence)} if text.strip():
            id_ = well_formed(str(record.get("id", default_id)))
            return Question(id_, well_formed(text), tuple(map(_evidence, evidence)), source)
        case {"question": str(text)} if text.strip():
            raise InvalidArgument(
                f'It needs "evidence": a list of items like {_SHAPE}, or [] if it has no answer.'
            )
    raise InvalidArgument('It needs to be an object with some text as "question".')


def _evidence(record: Any) -> Span | Quote:
    match record:
        case {"document": str() | int() as document, "start": start, "end": end}:
            if not (type(start) is type(end) is int and 0 <= start < end):
                raise InvalidArgument(
                    '"start" and "end" must be whole numbers from 0, with "start" the smaller.'
                )
            return Span(well_formed(str(document)), start, end)
        case {"document": str() | int() as document, "quote": str(words)} if words.strip():
            return Quote(well_formed(str(document)), well_formed(words))
    raise InvalidArgument(f"Each piece of its evidence must be like {_SHAPE}.")


def _within(text: str, evidence: Span | Quote) -> Span:
    """A quote may differ in its white space, since a reader breaks lines where the page does."""
    name = evidence.document
    if isinstance(evidence, Span):
        if evidence.start >= len(text) or evidence.end > len(text) + _LAST_SPACE:
            raise InvalidArgument(
                f"Its evidence ends at {evidence.end}, but {name!r} has {len(text)} characters."
            )
        return evidence
    places = list(re.finditer(r"\s+".join(map(re.escape, evidence.words.split())), text))
    if not places:
        raise InvalidArgument(
            f"{name!r} does not have the quote {evidence.words[:60]!r}. Copy it from `leafscar document get`."
        )
    if len(places) > 1:
        raise InvalidArgument(
            f"{name!r} has the quote {evidence.words[:60]!r} {len(places)} times. Quote more of it."
        )
    return Span(name, *places[0].span())
