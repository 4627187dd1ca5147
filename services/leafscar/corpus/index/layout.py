"""The fields of a chunk in an OpenSearch index.

An index's name gives its layout, analyzer and shards. A layout only adds fields, so an older index serves
until a reindex.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from leafscar.corpus.index import acronyms
from leafscar.corpus.index.codes import codes_in
from leafscar.corpus.text.context import in_context
from leafscar.corpus.text.tables import title_of_table, words_of_table
from leafscar.corpus.text.values import other_forms
from leafscar.corpus.text.words import name_words
from leafscar.record.format import short_id
from leafscar.v1.common_pb2 import Passage

Json = dict[str, Any]

_MARK, _SHARDS = "v3.", re.compile(r"\.(\d+)-shards\.")
_NOT_IN = {"v2": ("values", "table", "caption")}
_UNSTEMMED = ("standard", "cjk", "persian", "thai")


def new_generation(analyzer: str, shards: int) -> str:
    spread = f".{shards}-shards" if shards > 1 else ""
    return f"{_MARK}{analyzer}{spread}.{short_id()}"


def shards_of(generation: str) -> int:
    """Also of an index's name."""
    return int(found[1]) if (found := _SHARDS.search(generation)) else 1


def analyzer_of(generation: str) -> str:
    return generation.split(".")[1]


def name_of(generation: str) -> str:
    """Such as `v3.english`."""
    return generation.rpartition(".")[0] or "v1"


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
        "values": counted("whitespace") | {"norms": False},
        # A statement is long because it has every item, and a note repeats one. Neither should count.
        **dict.fromkeys(("table", "caption"), counted(analyzer) | {"norms": False, "index_options": "docs"}),
    }


def fields_of(passage: Passage, generation: str) -> Json:
    text = normalized(in_context(passage))
    name, words, forms = _named(passage.document, passage.title, passage.excerpt)
    fields = {
        "text": text.replace("_", " "),
        "name": words,
        "codes": " ".join(codes_in(f"{name}\n{text}", with_parents=True)),
        "values": " ".join([*other_forms(text), *forms, *acronyms.indexed(text)]),
        "table": words_of_table(text) if passage.table else "",
        "caption": title_of_table(f"{passage.table_header}\n{passage.text}") if passage.table else "",
    }
    return {
        key: value for key, value in fields.items() if value and key not in _NOT_IN.get(generation[:2], ())
    }


@lru_cache(maxsize=8)  # A document's chunks come one after another.
def _named(document: str, title: str, is_excerpt: bool) -> tuple[str, str, Sequence[str]]:
    """A document's name, those of its words that the text does not repeat, and its values' other forms."""
    name = normalized(f"{document} {title if is_excerpt else ''}")
    known = set() if is_excerpt else set(name_words(title.lower()))
    words = [word for word in dict.fromkeys(map(str.lower, name_words(name))) if word not in known]
    return name, " ".join(words), other_forms(name)
