"""How a follow-up question leans on the conversation before it. No I/O. The cues are English."""

import re
from collections.abc import Collection

from leafscar.corpus.text.periods import spans_in
from leafscar.corpus.text.words import is_ordinary, rarity, words_of

_MOST_CHARACTERS = 1000
_KINDS = (
    "agreement|contract|deal|document|file|filing|lease|nda|policy|report|company|party|supplier|vendor|one"
)
_ANAPHOR = re.compile(
    rf"""\b(?: (?-i:[Ii]ts?) | they | their | them | he | his | she | her | therein | thereunder
             | (?:this|that|these|those|same|said)\ (?:{_KINDS})s?
             | (?:this|that|these|those|there)(?=\s*(?:[?.!]|$))
             | (?:is|was|does|did|can|will)\ (?:this|that) )\b""",
    re.VERBOSE | re.IGNORECASE,
)
_STANDS_FOR_NOTHING = re.compile(  # As in "is it allowed to" and "how long does it take".
    r"\b(?:(?:is|was) it|it is|it's|it was) (?:allowed|all right|fine|necessary|ok|okay|permitted|possible|true)\b"
    r"|\bit (?:takes?|costs?) to\b",
    re.IGNORECASE,
)
_POINTER = re.compile(r"\b(?:the|this|that) (?:same )?(?:agreement|contract)\b(?!['’])", re.IGNORECASE)
_PARTIES = re.compile(rf"\b(?i:{_KINDS}) (?:between|with) (?:the )?[A-Z]")
_ONLY_A_DOCUMENT = re.compile(  # As in "What about the Acme lease?", and not "What about rent in the Acme lease?".
    rf"\W*(?:and |so )?(?:what about|how about|and)(?: (?!(?:in|under|for|from|on)\b)[^\s'’]+){{0,14}}? (?:{_KINDS})\b"
    r"(?: (?:between|with) .*)?\W*",
    re.IGNORECASE,
)
_CAPITALISED = re.compile(r"\b[^\W\d_a-z][^\W\d_A-Z]{2,}[^\W\d_]*")
_OTHERS = re.compile(  # As in "which contracts" and "our other vendors", and not "the other party".
    r"\b(?:which|what|other|any|all|many)(?: (?:of|our|the|other))* (?:agreements|contracts|deals|documents|leases"
    r"|ndas|companies|suppliers|vendors)\b"
    r"|\b(?:another|any other|which other) (?:agreement|contract|supplier|vendor)\b",
    re.IGNORECASE,
)
_LOWER_CASE = re.compile(r"\b[a-z]{3,40}\b(?=( (?:agreement|contract|deal|lease|nda)\b)?)")
_COMMON_ENDINGS = (
    "able",
    "al",
    "ce",
    "ed",
    "ies",
    "ing",
    "ion",
    "ions",
    "ity",
    "ive",
    "ly",
    "ment",
    "ments",
    "ory",
)
_FILLERS = frozenset(
    f"""{_KINDS.replace("|", " ")} again compare compared detail details else elaborate explain go i instead me mean
    meant now ok okay companies contracts agreements suppliers vendors please
    really same say says so sure tell thanks too us versus vs year""".split()
)


def refers_back(question: str) -> bool:
    """Whether it has a word such as "it", which stands for something that was said before."""
    return bool(_ANAPHOR.search(_STANDS_FOR_NOTHING.sub(" ", question[-_MOST_CHARACTERS:])))


def names_in(question: str) -> list[str]:
    """Its words that are names wherever they stand: those that are rare, and most often have a capital."""
    found = dict.fromkeys(
        word for word in _CAPITALISED.findall(question[-_MOST_CHARACTERS:]) if word[0].isupper()
    )
    first = next(iter(question.split()), "")
    return [
        word
        for word in found
        if not is_ordinary(word)
        and rarity(word.lower()) > 0.5
        and not (word == first and word.endswith(("ing", "ed", "ly")))
    ]


def possible_names(question: str) -> dict[str, bool]:
    """Its rare words in lower case. Each is surely a name if it says which agreement is meant."""
    return {
        found[0]: bool(found[1])
        for found in _LOWER_CASE.finditer(question[-_MOST_CHARACTERS:])
        if rarity(found[0]) == 1 and not found[0].endswith(_COMMON_ENDINGS)
    }


def with_capitals(question: str, names: Collection[str]) -> str:
    return _LOWER_CASE.sub(lambda found: found[0].title() if found[0] in names else found[0], question)


def asks_of_others(question: str) -> bool:
    return bool(_OTHERS.search(question[-_MOST_CHARACTERS:]))


def names_parties(question: str) -> bool:
    """Whether it says whose document it means, as with "the contract between Acme and Beta"."""
    return bool(_PARTIES.search(question[-_MOST_CHARACTERS:]))


def only_names_a_document(question: str) -> bool:
    return len(question) < _MOST_CHARACTERS and bool(_ONLY_A_DOCUMENT.fullmatch(question))


def without_pointers(question: str) -> str:
    """Within a contract, "the contract" says nothing of which clause is wanted."""
    return _POINTER.sub("it", question)


def is_elliptical(question: str, names: Collection[str]) -> bool:
    """Whether it asks nothing by itself, as with "And Acme?", "What about 2023?" or "Why?"."""
    said = {*words_of(" ".join(names)), *_FILLERS}
    return not any(rarity(word) and word not in said for word in words_of(without_periods(question)))


def without_periods(question: str) -> str:
    for start, end in sorted(spans_in(question), reverse=True):
        question = question[:start] + question[end:]
    return " ".join(question.split())
