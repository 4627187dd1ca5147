"""Which documents a question names. No I/O.

A document is known by its file's name, its title, and the capitalised words of its opening, where a contract
has its parties and a filing its company. A question names it by sharing words with those that are rare in the
language and that few other documents open with.
"""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, dropwhile, groupby, islice, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.words import FUNCTION_WORDS, is_ordinary, name_words, rarity
from leafscar.harness.tools import Focus
from leafscar.search.retrieval import periods
from leafscar.search.retrieval.periods import Period

OPENING_CHARACTERS = 2000
NAMED = 0.75
"""The weight of words that names a document. One rare word that no other document has weighs 1."""
RIVAL = 0.85
"""A document with this share of the best one's weight is searched too."""
MOST_DOCUMENTS, MOST_OF_A_PARTY = 12, 100
"""A question that fits more documents than the first names none, unless their files are all named for the party."""

_HEAD_CHARACTERS = 200  # Where a document says what it is.
_WORD = re.compile(r"[^\W\d_]+|\d+")
_LEFTOVER = re.compile(r"(?<!\S)(?:['’]s\b|[^\w\s]+(?!\S))")
_QUESTION_WORDS = 100
_JOINERS = frozenset(("and", "between", "by", "for", "of", "s", "the", "to", "with"))
_DEEPEST_FOLDERS = 8
_PER_SEGMENT = 512
_MOST_HOLDERS = 200  # A word that more documents go by can add to a match, but is no reason to look at one.


class _Word(NamedTuple):
    folded: str
    start: int
    end: int
    capitalised: bool
    """Whether it has a capital, unless it is the question's first word."""
    is_period: bool
    is_owner: bool
    """It has a possessive ending."""

    @property
    def is_plain(self) -> bool:
        return self.start > 0 and not self.capitalised and self.folded.isalpha() and rarity(self.folded) < 1


# Where a card has a key: in its opening, there with a capital, in the first line or two, in the title or file
# name, at the start of the file's name or of a folder's.
_PLACES = _OPENING, _CAPITALISED, _HEAD, _TITLE, _LEAD = range(1, 6)


class Card(NamedTuple):
    """Each key is the hash of a word, or of two that stand together, so that "Full Story" is "FullStory"."""

    keys: NDArray[np.uint32]
    """Sorted."""
    places: NDArray[np.uint8]
    period: Period

    @classmethod
    def of(cls, document_id: str, title: str, opening: str) -> "Card":
        opening = " ".join(opening[:OPENING_CHARACTERS].split())
        words = _WORD.findall(opening)
        capitalised = ["-" if word.islower() else word for word in words]
        head = capitalised[: len(_WORD.findall(opening[:_HEAD_CHARACTERS]))]
        titled = [*name_words(document_id), "-", *name_words(title)]
        found: dict[int, int] = {}
        for place, each in zip(_PLACES, (words, capitalised, head, titled), strict=False):
            found |= dict.fromkeys(_hashes(_keys(each)), place)
        found |= dict.fromkeys(_hashes(_leads(document_id, _keys([*capitalised, "-", *titled]))), _LEAD)
        keys = sorted(found)
        places = np.array([found[key] for key in keys], np.uint8)
        return cls(np.array(keys, np.uint32), places, Period.of_document(document_id, title, opening))

    def places_of(self, keys: NDArray[np.uint32]) -> list[int]:
        """The place of each key in this card, or 0 for a key that the card lacks."""
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return (
            list((self.places[at] * (self.keys[at] == keys)).tolist()) if len(self.keys) else [0] * len(keys)
        )


class _Segment:
    """A few hundred cards under one index, which is rebuilt when one of them changes."""

    def __init__(self, cards: Mapping[int, Card]) -> None:
        self.cards = cards
        keys = np.concatenate([card.keys for card in cards.values()])
        order = keys.argsort()
        self.keys = keys[order]
        self.versions = np.repeat(np.array([*cards], np.int32), [len(card.keys) for card in cards.values()])[
            order
        ]


class _Key(NamedTuple):
    """One word of a question, or two adjacent words."""

    spot: tuple[int, ...]
    """The positions of those words in the question."""
    scarcity: float
    """1 if one document opens with it, and 0 if all do."""


@dataclass(frozen=True)
class Match:
    version: int
    weights: Sequence[float]
    """What each word of the question adds."""
    titled: Sequence[bool]
    named: Collection[int]
    """The words that read as a name: by their capital or rarity, or for being in the file's name or title."""
    period: Period
    is_the_party_s: bool
    """Its file, or its folder, is named for what the question names."""

    def runs(self) -> Iterator[range]:
        """The ranges of the question's words that the card has."""
        for held, group in groupby(
            range(len(self.weights)), lambda at: self.weights[at] > 0.1 or self.titled[at]
        ):
            if held and (places := list(group)):
                yield range(places[0], places[-1] + 1)

    def weight(self, places: Iterable[int]) -> float:
        return sum(self.weights[at] for at in places)


class Register:
    """The cards of one corpus's long documents. Each takes about 6 KB, and holds no text."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._cards: dict[int, Card] = {}
        self.read = lru_cache(maxsize=8)(self._read)
        """Cached, because a search asks twice: once to prefetch, and once to search."""

    def __len__(self) -> int:
        return len(self._cards)

    def update(self, changes: Mapping[int, Card | None]) -> None:
        """A value of None removes that version's card."""
        new = {version: card for version, card in changes.items() if card}
        if not new and self._cards.keys().isdisjoint(changes):
            return
        self.read.cache_clear()
        kept, loose = [], dict[int, Card]()
        for segment in self._segments:
            if len(segment.cards) == _PER_SEGMENT and segment.cards.keys().isdisjoint(changes):
                kept.append(segment)
            else:
                loose |= {version: card for version, card in segment.cards.items() if version not in changes}
        items = list((loose | new).items())
        self._segments = kept + [
            _Segment(dict(items[at : at + _PER_SEGMENT])) for at in range(0, len(items), _PER_SEGMENT)
        ]
        for version in changes:
            self._cards.pop(version, None)
        self._cards |= new

    def keep_newest(self, most: int) -> None:
        if len(self) > most:
            self.update(dict.fromkeys(sorted(self._cards)[:-most]))

    def _read(self, question: str) -> tuple[Sequence[Match], Focus | None]:
        """The matches, and the focus for a caller who may read them all."""
        matches = self.matches(question)
        return matches, choose(question, matches) if matches else None

    def matches(self, question: str) -> list[Match]:
        """The documents that the question may name."""
        if not self._cards or not (words := _words(question)):
            return []
        folded = [word.folded if not word.is_period else "the" for word in words]
        spots: list[tuple[int, ...]] = [(at,) for at, word in enumerate(folded) if word not in FUNCTION_WORDS]
        spots += [(at, at + 1) for at, pair in enumerate(pairwise(folded)) if _is_pair(*pair)]
        first_spots = {"".join(folded[at] for at in spot): spot for spot in reversed(spots)}
        hashes = np.array(_hashes(first_spots), np.uint32)
        starts = np.array([segment.keys.searchsorted(hashes) for segment in self._segments])
        ends = np.array([segment.keys.searchsorted(hashes, "right") for segment in self._segments])
        holders = (ends - starts).sum(axis=0)
        scarcities = 1 - np.log(holders.clip(min=1)) / math.log(len(self) + 1)
        keys = list(map(_Key, first_spots.values(), scarcities.tolist()))
        worth: defaultdict[int, float] = defaultdict(float)
        for row, at in np.argwhere((ends > starts) & (holders <= _MOST_HOLDERS)).tolist():
            for version in self._segments[row].versions[starts[row, at] : ends[row, at]].tolist():
                worth[version] += keys[at].scarcity ** 2 * len(keys[at].spot)
        likeliest = sorted(worth, key=lambda version: (-worth[version], version))
        likeliest[2 * MOST_DOCUMENTS :] = (
            version
            for version in likeliest[2 * MOST_DOCUMENTS : 4 * MOST_OF_A_PARTY]
            if _LEAD in self._cards[version].places_of(hashes)
        )
        weigher = _Weigher(words, keys)
        found = (weigher.weigh(version, self._cards[version], hashes) for version in likeliest)
        return [match for match in found if match and any(match.weight(run) >= NAMED for run in match.runs())]


def choose(question: str, matches: Sequence[Match]) -> Focus | None:
    """The best match and its rivals. Where other words name another document, as in a comparison, that too."""
    words, chosen, parties = _words(question), list[Match](), list[tuple[int, ...]]()
    free = set(range(len(words)))

    def is_named(match: Match) -> bool:
        runs = [run for run in map(free.intersection, match.runs()) if match.weight(run) >= NAMED]
        if not chosen or match.is_the_party_s:
            return bool(runs)
        # Beside a party with files of its own, an acronym in an opening is more likely what is asked.
        return any(
            _has_rare(words, [at])
            and (
                words[at].is_owner
                or not (chosen[0].is_the_party_s and question[words[at].start : words[at].end].isupper())
            )
            for run in runs
            for at in run
        )

    while open_ := list(filter(is_named, matches)):
        best = _of_one_party(question, open_, free)
        chosen += best
        parties.append(tuple(match.version for match in best))
        free -= {at for match in best for run in match.runs() for at in run}
        free = {at for at in free if words[at].capitalised}
    if not 0 < len(chosen) <= (MOST_OF_A_PARTY if all(m.is_the_party_s for m in chosen) else MOST_DOCUMENTS):
        return None
    cores = [_core(match) for match in chosen]
    naming = {at for match, core in zip(chosen, cores, strict=True) for at in _naming(match, core, words)}
    rest = _without(question, words, naming) or _without(question, words, set(chain(*cores)))
    # Plain words that happen to be in a document's opening, as early headings are, may be what is asked.
    is_by_name = any(at in match.named for match in chosen for at in naming if match.weights[at])
    namesakes = (
        m for m in matches if m not in chosen and any(all(m.weights[at] for at in core) for core in cores)
    )
    return Focus(
        tuple(match.version for match in chosen),
        tuple(dict.fromkeys(question[words[core[0]].start : words[core[-1]].end] for core in cores)),
        rest if rest and is_by_name else question,
        tuple(match.version for match in namesakes),
        tuple(parties),
        periods.others(question, [match.period for match in chosen]),
        is_sure=all(match.is_the_party_s for match in chosen),
    )


def _of_one_party(question: str, matches: Sequence[Match], free: Collection[int]) -> list[Match]:
    """The best match and its rivals. Among the files that are named for a party, the period decides first."""
    best = max(matches, key=lambda match: match.weight(free))
    core = _core(best)
    filed = [each for each in matches if each.is_the_party_s and all(each.weights[at] for at in core)]
    if len(in_period := _in_period(question, filed)) < len(filed):
        return in_period
    return _in_period(question, [each for each in matches if each.weight(free) >= RIVAL * best.weight(free)])


def _in_period(question: str, matches: Sequence[Match]) -> list[Match]:
    chosen = periods.chosen_by(question, {match.version: match.period for match in matches})
    return [match for match in matches if match.version in chosen]


def _naming(match: Match, core: range, words: Sequence[_Word]) -> Iterator[int]:
    """The words that only say which document is meant: a name, and what is joined to it, as in "the Supply
    Agreement between A and B". Any other that the card has, as it may a clause's heading, is what is asked."""
    held = {
        at
        for run in match.runs()
        if match.weight(run) >= NAMED or all(match.titled[i] for i in run)
        for at in run
    }
    for _, group in groupby(range(len(words)), lambda at: at in held or words[at].folded in _JOINERS):
        phrase = [at for at in group if at in held]
        if core[0] in phrase or _has_rare(words, phrase):
            yield from phrase


def _has_rare(words: Sequence[_Word], places: Iterable[int]) -> bool:
    return any(rarity(words[at].folded) >= NAMED for at in places)


def _core(match: Match) -> range:
    """The one or two words that most clearly identify the document."""
    pieces = [run[at : at + 2] for run in match.runs() for at in range(max(len(run) - 1, 1))]
    return max(pieces, key=lambda piece: (max(match.weights[at] for at in piece), match.weight(piece)))


class _Weigher:
    """Weighs one question against several cards."""

    def __init__(self, words: Sequence[_Word], keys: Sequence[_Key]) -> None:
        self._words, self._keys = words, keys
        self._names_a_period = any(word.is_period for word in words)
        self._named = {
            at for at, word in enumerate(words) if word.capitalised or rarity(word.folded) >= NAMED
        }
        writes_capitals = any(word.capitalised for word in words)  # Then a name would have had one.
        self._shares = [0.6 if writes_capitals and word.is_plain else 1 for word in words]

    def weigh(self, version: int, card: Card, hashes: NDArray[np.uint32]) -> Match | None:
        """None if the words that the card shares with the question weigh too little to name it."""
        weights, titled, named = [0.0] * len(self._words), [False] * len(self._words), set(self._named)
        is_the_party_s = False
        for key, place in zip(self._keys, card.places_of(hashes), strict=True):
            if place < _CAPITALISED:
                continue
            if place >= _TITLE:
                named.update(key.spot)
            if place == _LEAD and self._is_a_name(key.spot):
                is_the_party_s = True
                for at in key.spot:
                    weights[at], titled[at] = 1, True
            in_title, in_pair = place > _CAPITALISED, len(key.spot) > 1
            for at in key.spot:
                titled[at] |= in_title and (in_pair or key.scarcity > 0.5)
                weight = self._shares[at] * _weight(self._words[at], key.scarcity, in_title, in_pair)
                weights[at] = max(weights[at], weight)
        return (
            Match(version, weights, titled, named, card.period, is_the_party_s)
            if sum(weights) >= NAMED
            else None
        )

    def _is_a_name(self, spot: Sequence[int]) -> bool:
        """Whether these words are a whole name, however many documents have it: Costco, Best Buy, or Block's."""
        words = [self._words[at] for at in spot]
        if any(
            len(word.folded) > 2 and not is_ordinary(word.folded.capitalize()) and rarity(word.folded) > 0.5
            for word in words
        ):
            return not any(word.is_plain for word in words) or words[-1].is_owner
        around = [*self._words[max(spot[0] - 1, 0) : spot[0]], *self._words[spot[-1] + 1 : spot[-1] + 2]]
        stands_alone = not any(
            word.folded == "the" or (word.capitalised and not word.is_period) for word in around[:1]
        )
        return (
            stands_alone
            and all(word.capitalised or not word.start for word in words)
            and (words[-1].is_owner or self._names_a_period)
        )


@lru_cache(maxsize=256)  # Alike documents have the same words in the same places.
def _weight(word: _Word, scarcity: float, in_title: bool, in_pair: bool) -> float:
    """A rare word is a name wherever it occurs, even in several documents, as a company's is in its filings. An
    ordinary word is a name only in a title or in a pair, and only if few other documents have it."""
    # `few` forgives a handful of holders, and `one` does not.
    few, one = 1 - (1 - scarcity) ** 2, scarcity**2
    if word.folded.isdigit():
        return 0.5 * few * in_title
    if in_title:
        rare = min(rarity(word.folded) * (1.75 if word.capitalised else 1.25), 1)
        ordinary = 0.5 * few if in_pair else 0.3 * one
    else:
        rare, ordinary = rarity(word.folded) ** 3, 0.4 * one * in_pair
    return max(rare * (few if rare >= NAMED else one), ordinary)


def _without(question: str, words: Sequence[_Word], cut: Collection[int]) -> str:
    """The question without the words in `cut`. Empty if nothing would be left to search for."""
    if not any(at not in cut and rarity(word.folded) for at, word in enumerate(words)):
        return ""
    spans = groupby(range(len(words)), lambda at: at in cut or words[at].folded in FUNCTION_WORDS)
    for span in [list(group) for _, group in spans]:  # "in the … between … and …" goes with the names.
        if ours := [at for at in span if at in cut]:
            cut = {*cut, *range(max(ours[0] - 2, span[0]), ours[-1])}
    rest, kept_from = "", 0
    for at in sorted(cut):
        rest, kept_from = rest + question[kept_from : words[at].start], words[at].end
    return " ".join(_LEFTOVER.sub(" ", rest + question[kept_from:]).split())


def _keys(words: Sequence[str]) -> set[str]:
    """A dash stands where two words are not neighbours."""
    folded = fold(" ".join(words)).split()
    pairs = {a + b for a, b in pairwise(folded) if "-" not in (a, b) and _is_pair(a, b)}
    return (set(folded) - FUNCTION_WORDS - {"-"}) | pairs


def _leads(document_id: str, keys: Collection[str]) -> Iterator[str]:
    """The name that a file or a folder starts with. `MGMRESORTS` also gives `mgm`, if that is among the keys."""
    for part in document_id.split("/")[-_DEEPEST_FOLDERS:]:
        words = list(
            dropwhile(
                lambda word: word.isdigit() and len(word) > 1, name_words(part.rpartition(".")[0] or part)
            )
        )
        if name := fold("".join([*words[:1], *takewhile(str.isalpha, words[1:3])])):
            yield from (name, *(name[:end] for end in range(3, min(len(name), 40)) if name[:end] in keys))


def _hashes(keys: Iterable[str]) -> list[int]:
    return [zlib.crc32(key.encode(errors="replace")) for key in keys]


def _is_pair(first: str, second: str) -> bool:
    return first not in FUNCTION_WORDS and second not in FUNCTION_WORDS


@lru_cache(maxsize=8)
def _words(question: str) -> Sequence[_Word]:
    dated = {at for start, end in periods.spans_in(question) for at in range(start, end)}
    return [
        _Word(
            fold(word[0]),
            *word.span(),
            capitalised=word.start() > 0 and word[0] != word[0].lower(),
            is_period=word.start() in dated,
            is_owner=question.startswith(("'s", "’s"), word.end()),
        )
        for word in islice(_WORD.finditer(question), _QUESTION_WORDS)
    ]
