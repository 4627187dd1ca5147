"""Labelled queries in BEIR's layout."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from leafscar.errors import InvalidArgument
from leafscar.evaluation.files import numbered_lines

_LABEL_FILES = ("qrels.tsv", "qrels/test.tsv", "qrels/dev.tsv")


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    gains: Mapping[str, int]
    """The grade of each relevant document."""
    judged: frozenset[str] | None = None
    """Every document that was judged, where the set says that the others may be relevant too."""


def has_labels(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _LABEL_FILES)


def load_queries(folder: Path) -> list[Query]:
    """The queries that have a relevant document. BEIR keeps those of all its splits in one file."""
    labels = next((folder / name for name in _LABEL_FILES if (folder / name).is_file()), None)
    if labels is None:
        raise InvalidArgument(
            f"{folder} has no qrels.tsv. Give a folder with that and queries.jsonl, or with questions.jsonl."
        )
    grades = _grades(labels)
    irrelevant = _grades(path) if (path := folder / "judged_irrelevant.tsv").is_file() else None
    queries = []
    for id_, text in _texts(folder / "queries.jsonl").items():
        if gains := {document: grade for document, grade in grades[id_].items() if grade > 0}:
            judged = None if irrelevant is None else frozenset(grades[id_] | irrelevant[id_])
            queries.append(Query(id_, text, gains, judged))
    if not queries:
        raise InvalidArgument(
            f"No query of {folder} has a relevant document in {labels.name}. Check the ids."
        )
    return queries


def _texts(path: Path) -> dict[str, str]:
    texts = {}
    for number, line in numbered_lines(path):
        try:
            record = json.loads(line)
            texts[str(record["_id"] if "_id" in record else record["id"])] = str(record["text"])
        except (ValueError, KeyError, TypeError):
            raise InvalidArgument(f'{path}:{number} is not like {{"_id": "q1", "text": "..."}}.') from None
    return texts


def _grades(path: Path) -> defaultdict[str, dict[str, int]]:
    grades: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for position, (number, line) in enumerate(numbered_lines(path)):
        try:
            query, *_, document, grade = line.rstrip().split("\t" if "\t" in line else None)
            grades[query][document] = int(float(grade))
        except (ValueError, OverflowError):
            if position:  # The first line may be a header.
                raise InvalidArgument(
                    f"{path}:{number} is not a query id, a document id and a grade, with tabs between."
                ) from None
    return grades
