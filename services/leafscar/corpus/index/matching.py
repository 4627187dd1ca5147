"""A query as clauses on an index's fields, whose scores add up."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from leafscar.corpus.index import acronyms
from leafscar.corpus.index.codes import codes_in
from leafscar.corpus.index.layout import Json, normalized
from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.values import values_in
from leafscar.corpus.text.words import FUNCTION_WORDS, name_words, rarity

PAIRS_WEIGHT, NAME_WEIGHT, CODES_WEIGHT, VALUES_WEIGHT, ACRONYM_WEIGHT, MISSPELT_WEIGHT = (
    0.5,
    1,
    1.5,
    2,
    1,
    1.5,
)
IN_TABLES = {"table": 1, "caption": 1}
FOR_FIGURES = {"table": 3, "caption": 4}
"""In place of those, for a query that asks for figures."""
FOR_MEANINGS = {"text": 1, "text.pairs": 1, "table": 1.5, "caption": 2}

# OpenSearch refuses a query of over 1,024 clauses, including filters. A word, or a CJK character, makes at most four
# clauses in the text, and about as many again in the other fields, which get fewer words.
_MOST_CLAUSES, _FEW_WORDS, _MOST_TERMS, _MOST_MEANT = 1000, 40, 20, 50
_MOST_MISSPELT, _CORRECTIONS = 4, 5
_FOR_OTHER_FIELDS = 6 * _FEW_WORDS + 3 * _MOST_TERMS + _MOST_MISSPELT * _CORRECTIONS
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\U0003ffff]+|[\u0e00-\u0eff\u2e80-\U0003ffff]")


def matching(
    query: str, spent: int, *, by_name: bool, for_figures: bool, meanings: Sequence[str]
) -> list[Json]:
    """`spent` is how many clauses the rest of the request has, and `meanings` are a glossary's for the query."""
    query = normalized(query)
    values, respelt = _values(query)
    codes, query = codes_in(query), query.replace("_", " ")
    spent += _FOR_OTHER_FIELDS + (6 * _MOST_MEANT if meanings else 0)
    few, _ = _rarest(query, _FEW_WORDS)
    most, others = _rarest(f"{query} {respelt}", max((_MOST_CLAUSES - spent) // 4, 1))
    clauses = [
        _match(most, {"text": 1, "text.plain": 1}),
        _match(few, {"text.pairs": PAIRS_WEIGHT} | (FOR_FIGURES if for_figures else IN_TABLES)),
        *_terms("codes", codes, CODES_WEIGHT),
        *_terms("values", values, VALUES_WEIGHT),
        *_terms("values", acronyms.sought(few), ACRONYM_WEIGHT),
    ]
    if others:
        clauses.append({"terms": {"text.plain": [fold(word) for word in others]}})
    if by_name:
        clauses.append(
            _match(" ".join([*dict.fromkeys(name_words(few))][:_FEW_WORDS]), {"name": NAME_WEIGHT})
        )
    if meanings:
        clauses.append(_match(_rarest(normalized("\n".join(meanings)), _MOST_MEANT)[0], FOR_MEANINGS))
    return clauses


def unusual_words(query: str) -> list[str]:
    """The words that may be misspelt, since they are not among the common ones."""
    words = dict.fromkeys(word.lower() for word in _WORD.findall(normalized(query))[-100:] if word.isalpha())
    return [word for word in words if 4 < len(word) < 40 and rarity(word) == 1][:_MOST_MISSPELT]


def noting(word: str) -> Json:
    """Adds nothing to a score, and names the word in each hit that has it."""
    return {"match": {"text": {"query": word, "boost": 0, "_name": word}}}


def corrected(word: str) -> Json:
    near = {"fuzziness": "AUTO:5,8", "prefix_length": 1, "max_expansions": _CORRECTIONS}
    return {"match": {"text.plain": {"query": word, "boost": MISSPELT_WEIGHT, **near}}}


def _values(query: str) -> tuple[list[str], str]:
    """The terms of its values, and those that it does not have as words."""
    terms, respelt = list[str](), list[str]()
    for value in values_in(query, typed=True):
        terms += value.terms
        respelt += (
            term for term in value.terms if term != query[value.start : value.end].lower() and "-" not in term
        )
    return [term for term in terms if len(term) > 2 or term in respelt], " ".join(respelt)


def _match(words: str, weights: Mapping[str, float]) -> Json:
    fields = [f"{field}^{weight}" for field, weight in weights.items()]
    return {"multi_match": {"query": words, "fields": fields, "type": "most_fields"}}


def _terms(field: str, terms: Iterable[str], weight: float) -> Iterator[Json]:
    """The longest count by how rare they are in the index. Any others count alike, in one clause."""
    distinct = sorted(dict.fromkeys(terms), key=len, reverse=True)
    if distinct:
        yield _match(" ".join(distinct[:_MOST_TERMS]), {field: weight})
    if distinct[_MOST_TERMS:]:
        yield {"terms": {field: distinct[_MOST_TERMS:], "boost": weight}}


def _rarest(query: str, most: int) -> tuple[str, list[str]]:
    """The query or, if it has more words than `most`, its rarest ones in their order. Then the others."""
    if next(islice(_WORD.finditer(query), most, None), None) is None:
        return query, []
    words = list(dict.fromkeys(word for word in _WORD.findall(query.lower()) if word not in FUNCTION_WORDS))
    # The later of two words wins, since a long query most often ends in its question.
    kept = set(sorted(words, key=rarity)[-most:])
    return " ".join(word for word in words if word in kept), [word for word in words if word not in kept]
