"""The fields of a chunk in an OpenSearch index, and the queries against them.

An index's name gives its layout and analyzer. A new layout needs a migration that forgets the old layout's indexes.
"""

import re
import unicodedata
from itertools import islice
from typing import Any

from leafscar.corpus.index.codes import codes_in
from leafscar.corpus.text.context import in_context
from leafscar.corpus.text.words import name_words
from leafscar.record.format import short_id
from leafscar.v1.common_pb2 import Passage

Json = dict[str, Any]

PAIRS_WEIGHT, NAME_WEIGHT, CODES_WEIGHT = 0.5, 1.0, 1.5

_MARK = "v2."
_UNSTEMMED = ("standard", "cjk", "persian", "thai")
# OpenSearch refuses a query of over 1,024 clauses, including filters. A word, or a CJK character, makes at most four
# clauses in the text, and as many again in the other fields, which get only the first words.
_MOST_CLAUSES, _FIRST_WORDS, _MOST_CODES = 1000, 40, 20
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\U0003ffff]+|[\u0e00-\u0eff\u2e80-\U0003ffff]")


def new_generation(analyzer: str) -> str:
    return f"{_MARK}{analyzer}.{short_id()}"


def analyzer_of(generation: str) -> str:
    return generation.split(".")[1]


def normalized(text: str) -> str:
    """One spelling for an accent, a ligature or a full-width letter. OpenSearch needs a plugin for this."""
    return unicodedata.normalize("NFKC", text)


def analysis(analyzer: str) -> Json:
    """Whatever its language, a corpus is also indexed unstemmed, with accents folded and CJK text in bigrams."""
    stem = {} if analyzer in _UNSTEMMED else {"stem": {"type": "stemmer", "language": analyzer}}
    filters = {
        "bigrams": {"type": "cjk_bigram", "output_unigrams": True},
        "pairs": {"type": "shingle", "output_unigrams": False},
    }
    analyzers = {
        "plain": {"tokenizer": "standard", "filter": ["cjk_width", "lowercase", "asciifolding", "bigrams"]},
        "pairs": {"tokenizer": "standard", "filter": ["lowercase", *stem, "pairs"]},
    }
    return {"filter": filters | stem, "analyzer": analyzers}


def text_fields(analyzer: str) -> Json:
    def counted(name: str) -> Json:
        return {"type": "text", "analyzer": name, "index_options": "freqs"}

    ways = {"plain": {"type": "text", "analyzer": "plain"}, "pairs": counted("pairs")}
    return {
        "text": {"type": "text", "analyzer": analyzer, "fields": ways},
        "name": counted(analyzer),
        "codes": counted("whitespace"),
    }


def fields_of(passage: Passage) -> Json:
    text, name = (
        normalized(in_context(passage)),
        normalized(f"{passage.document} {passage.title if passage.excerpt else ''}"),
    )
    known = set() if passage.excerpt else set(name_words(passage.title.lower()))
    words = [word for word in dict.fromkeys(map(str.lower, name_words(name))) if word not in known]
    return {
        "text": text.replace("_", " "),
        "name": " ".join(words),
        "codes": " ".join(codes_in(f"{name}\n{text}", with_parents=True)),
    }


def matching(query: str, spent: int, *, by_name: bool) -> list[Json]:
    """Query clauses whose scores add up. `spent` is how many clauses the rest of the request has."""
    query = normalized(query)
    codes, query = list(dict.fromkeys(codes_in(query)))[:_MOST_CODES], query.replace("_", " ")
    first = _first(query, _FIRST_WORDS)
    clauses = [
        _in_text(_first(query, (_MOST_CLAUSES - spent - _MOST_CODES) // 4 - _FIRST_WORDS)),
        {"match": {"text.pairs": {"query": first, "boost": PAIRS_WEIGHT}}},
    ]
    if by_name:
        clauses.append(
            {"match": {"name": {"query": " ".join(name_words(first)[:_FIRST_WORDS]), "boost": NAME_WEIGHT}}}
        )
    if codes:
        clauses.append({"match": {"codes": {"query": " ".join(codes), "boost": CODES_WEIGHT}}})
    return clauses


def _in_text(query: str) -> Json:
    return {"multi_match": {"query": query, "fields": ["text", "text.plain"], "type": "most_fields"}}


def _first(query: str, words: int) -> str:
    beyond = next(islice(_WORD.finditer(query), words, None), None)
    return query[: beyond.start()] if beyond else query
