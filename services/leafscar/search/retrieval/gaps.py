"""The names and periods of a question that a search did not find."""

import asyncio
import calendar
import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from itertools import groupby, islice, pairwise

from leafscar.corpus.index import acronyms
from leafscar.corpus.scope import Scope
from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.periods import spans_in, years_in
from leafscar.corpus.text.words import FUNCTION_WORDS, is_ordinary, rarity, stem, words_of
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database
from leafscar.v1.common_pb2 import Gap, Passage

_MOST_WORDS, _MOST_CHARACTERS, _MOST_NAMES, _BEST_FEW = 60, 1000, 4, 3
_FIRST_WORD = re.compile(r"(?:^\W{0,9}|(?<=[.?!:])\s)([^\W\d_]++)(?!['’]s\b)")
_NO_NAMES = FUNCTION_WORDS | {fold(day) + end for day in calendar.day_name for end in ("", "s")}
_OWNER = re.compile(
    r"(?:^|(?<!\bthe)(?<!\ban)(?<!\ba) )"
    r"(?!(?:What|Who|Where|When|How|It|Let|That|There|Here)['’])([A-Z][^\W\d_]{2,40})['’]s\b"
)
_CAPITALISED_ROW = re.compile(r"\b[A-Z]\w*(?: [A-Z]\w*)+")
_RARE = 0.6
_PIECE = re.compile(r"[^\W\d_]+|[^\s\w'’-]|\d+")
_LOOK_SECONDS = 0.25
_MENTIONED = (
    "SELECT EXISTS (SELECT FROM versions d JOIN chunks USING (version) WHERE {visible} AND folded ~ %(name)s)"
)

Doubt = tuple[Gap, str]
"""What may be missing, and the pattern that would find it in folded text."""


def of_period(question: str) -> Gap:
    return Gap(kind=Gap.KIND_PERIOD, words=", ".join(map(str, _years(question))))


def lacks_period(question: str, focus: Focus, passages: Sequence[Passage]) -> bool:
    """Documents of other years can still answer with a table of past years, or with a forecast."""
    return bool(focus.other_years) and not any(
        str(year) in each.text and (each.table or year > min(focus.other_years) or not focus.is_sure)
        for year in _years(question)
        for each in passages[:_BEST_FEW]
    )


def names_and_years(question: str, known: Set[str]) -> list[Doubt]:
    """A name is in no doubt if all its words are `known`."""
    doubts = [
        (Gap(kind=Gap.KIND_NAME, words=name[:100]), pattern)
        for name, pattern in dict.fromkeys(_names(question))
        if not set(words_of(name)) <= known
    ]
    if years := _years(question):
        doubts.append((of_period(question), "|".join(map(str, years))))
    return doubts


def other_parties(question: str, focus: Focus, known: Set[str]) -> list[Doubt]:
    """The rare names that stand apart from the named documents'. An acronym or ordinary words are what is asked."""
    naming = {*words_of(question)} - {*words_of(focus.rest)}
    rows = map(words_of, _CAPITALISED_ROW.findall(question[-_MOST_CHARACTERS:]))
    doubts = names_and_years(
        question, naming.union(known, *(row for row in rows if naming.intersection(row)))
    )
    return [(gap, pattern) for gap, pattern in doubts if gap.words.isalpha() and not gap.words.isupper()]


async def unmentioned(
    database: Database,
    scope: Scope,
    question: str,
    doubts: Sequence[Doubt],
    passages: Sequence[Passage],
    texts: Sequence[str],
) -> list[Gap]:
    """Searches the corpus for a name or a year only if the passages' `texts` lack it. On a timeout, it is there."""
    text = "\n".join(texts)
    absent = (each for each in doubts if not re.search(rf"(?<![^\W\d])(?:{each[1]})", text))
    gaps = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOK_SECONDS):
            for gap, pattern in islice(absent, _MOST_NAMES):
                if not (
                    _is_abbreviated(gap.words, question, passages)
                    or await _is_mentioned(database, scope, pattern)
                ):
                    gaps.append(gap)
    return gaps


def strangers(question: str, passages: Sequence[Passage]) -> list[Gap]:
    """The question asks for Acme's, and the best passages are of long documents that at most mention Acme elsewhere."""
    best, owners = passages[:_BEST_FEW], dict.fromkeys(_OWNER.findall(question[-_MOST_CHARACTERS:]))
    if not owners or not all(each.excerpt for each in best):
        return []
    texts = " ".join(f"{each.document.title()} {each.title} {each.section} {each.text}" for each in best)
    lacking = (
        name for name in owners if not any(form[:6] in texts for form in (name, name.upper(), name.title()))
    )
    return [Gap(kind=Gap.KIND_NAME, words=name) for name in islice(lacking, _MOST_NAMES)]


def _years(question: str) -> list[int]:
    return [*dict.fromkeys(years_in(question))][:_MOST_NAMES]


def _is_abbreviated(name: str, question: str, passages: Sequence[Passage]) -> bool:
    texts = (question[:_MOST_CHARACTERS], *(each.text for each in passages[:_BEST_FEW]))
    return name.isupper() and any(name.lower() in acronyms.spelt_out_in(text) for text in texts)


async def _is_mentioned(database: Database, scope: Scope, name: str) -> bool:
    async with database.share(scope.corpus.id), database.connection() as connection:
        # Planned afresh, because the right plan depends on the name.
        found = await connection.execute(*scope.statement(_MENTIONED, name=rf"\m(?:{name})"), prepare=False)
        return await found.fetchall() == [(True,)]


def _names(question: str) -> Iterator[tuple[str, str]]:
    """Each name with its pattern: a rare word with a capital, or any two neighbours in a row of capitalised words."""
    for start, end in spans_in(question):
        question = question[:start] + "-" * (end - start) + question[end:]
    pieces = _PIECE.findall(_FIRST_WORD.sub(_if_a_name, question))[: 4 * _MOST_WORDS]
    for is_name, row in groupby(pieces, lambda word: word != word.lower() and word.lower() not in _NO_NAMES):
        words = {word: fold(word) for word in row if word.isalpha()} if is_name else {}
        if rare := [(name, word) for name, word in words.items() if len(word) > 2 and rarity(word) > _RARE]:
            yield from ((name, word[:-1] if len(word) > 5 else word) for name, word in rare)
        elif len(words) > 1:
            pairs = pairwise(words.values())
            yield " ".join(words), "|".join(f"{stem(first)}\\w*\\W*{stem(second)}" for first, second in pairs)


def _if_a_name(first: re.Match[str]) -> str:
    """A sentence's first word has a capital anyway."""
    is_name = not (is_ordinary(first[1]) or first[1].endswith(("ing", "ed", "ly")))
    return f" - {first[1]}" if is_name else " - "
