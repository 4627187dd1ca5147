"""Chooses among the documents that a question may name, and what is left of the question to search them for."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby

from leafscar.corpus.text import periods
from leafscar.corpus.text.words import FUNCTION_WORDS, rarity
from leafscar.harness.tools import Focus
from leafscar.search.retrieval.names.weights import NAMED, Match, Word, words_in

RIVAL = 0.85
"""A document with this share of the best one's weight is searched too."""
MOST_DOCUMENTS, MOST_OF_A_PARTY = 12, 100
"""A question that fits more documents than the first names none, unless their files are all named for the party."""
_LEFTOVER = re.compile(r"(?<!\S)(?:['’]s\b|[^\w\s]+(?!\S))")
_JOINERS = frozenset(("and", "between", "by", "for", "of", "s", "the", "to", "with"))


def choose(question: str, matches: Sequence[Match]) -> Focus | None:
    """The best match and its rivals. Where other words name another document, as in a comparison, that too."""
    words, chosen, parties = words_in(question), list[Match](), list[tuple[int, ...]]()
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


def _naming(match: Match, core: range, words: Sequence[Word]) -> Iterator[int]:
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


def _has_rare(words: Sequence[Word], places: Iterable[int]) -> bool:
    return any(rarity(words[at].folded) >= NAMED for at in places)


def _core(match: Match) -> range:
    """The one or two words that most clearly identify the document."""
    pieces = [run[at : at + 2] for run in match.runs() for at in range(max(len(run) - 1, 1))]
    return max(pieces, key=lambda piece: (max(match.weights[at] for at in piece), match.weight(piece)))


def _without(question: str, words: Sequence[Word], cut: Collection[int]) -> str:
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
