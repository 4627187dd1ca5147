"""What a run has learnt so far, as features that show that a passage is relevant or leads to another."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from functools import cache
from typing import NamedTuple

from leafscar.harness.state import Run
from leafscar.harness.suspects import full_ranking
from leafscar.harness.tools import Search, intent
from leafscar.search.policies.builtin.words import Name, Reading, rarity, read, stem, terms_of, words_of
from leafscar.v1.run_facts_pb2 import OUTCOME_OK, ToolCallFinished

_ALWAYS_OPEN = 0.1


class Match(NamedTuple):
    """Features that show that a passage answers the question itself. Each is between 0 and 1."""

    lexical_rank: float
    dense_rank: float
    terms: float
    """The share of the question's terms that the passage has."""
    subject: float
    """The question names the passage's subject."""
    subject_words: float
    name: float
    """The passage has a name from the question."""


class Link(NamedTuple):
    """Features that show that a passage is the next hop from another. Each is between 0 and 1."""

    subject_named: float
    """The other passage names this one's subject."""
    subject_words: float
    shared_name: float
    """Both have a name that the question lacks."""
    open_terms: float
    """Of the question's terms that the chain lacks, the share that this passage has."""
    open_subject: float
    """The question names this passage's subject, and the chain does not."""
    lead_rank: float
    """This passage's rank in the searches for the other passage's leads."""


class Searched(NamedTuple):
    terms: frozenset[str]
    ranks: dict[str, int]
    result: ToolCallFinished


class Evidence:
    def __init__(self, run: Run) -> None:
        self.question = read(run.sought)
        self.query = run.sought
        self.passages = {chunk.id: read(chunk.passage.text, chunk.passage.title) for chunk in run.live}
        self.searches = list(_searches(run))
        self._seen = [read(chunk.passage.text, chunk.passage.title) for chunk in run.seen.values()]
        holders = Counter(term for reading in self._seen for term in reading.terms & self.question.terms)
        self.weights = {
            stem(word): rarity(word) * self._scarcity(holders[stem(word)])
            for word in words_of(run.sought)
            if rarity(word)
        }
        self._total = self.weight_of(self.weights) or 1.0
        self.salience = cache(self._salience)
        self.match = cache(self._match)
        self.leads = cache(self._leads)
        self._pair = cache(self._pair_signs)
        self._lead_ranks = cache(self._ranks_of_leads)

    def open_terms(self, chain: Collection[str]) -> set[str]:
        """The question's terms that no passage of the chain has."""
        return set(self.weights).difference(*(self.passages[id_].terms for id_ in chain))

    def unanswered(self, chain: Collection[str]) -> float:
        """How likely the question needs more than this chain: surely, if a rare word of it is still open."""
        return min(1.0, _ALWAYS_OPEN + self.weight_of(self.open_terms(chain)))

    def weight_of(self, terms: Iterable[str]) -> float:
        # A set's order differs between processes, and a plain sum would differ with it in the last digit.
        return math.fsum([self.weights.get(term, 0) for term in terms])

    def words_for(self, terms: Set[str]) -> list[str]:
        """The question's words for these terms, as it has them."""
        words = (word.strip('?!.,;:()"“”')[:100] for word in self.query.split())
        return [word for word in dict.fromkeys(words) if terms & terms_of(word)]

    def shared_name(self, source: str, to: str) -> str:
        """The most salient name that two passages share and the question lacks, if there is one."""
        leads = self.leads(source)
        name = max(filter(self.passages[to].mentions, leads), key=leads.__getitem__, default=None)
        return self.passages[source].names[name] if name else ""

    def links(self, chain: tuple[str, ...]) -> Iterator[tuple[str, Link]]:
        """How the chain leads to each other passage."""
        wanted, ranks = self.open_terms(chain), self._lead_ranks(chain[-1])
        room = self.weight_of(wanted) + 0.3  # So that one leftover word, and a common one, is not everything.
        for to, target in self.passages.items():
            if to not in chain:
                named = self.match(to).subject
                met = named and any(self.passages[id_].mentions(target.subject) for id_ in chain)
                found = self.weight_of(wanted & target.terms)
                yield (
                    to,
                    Link(
                        *self._pair(chain[-1], to),
                        found / room,
                        0 if met else named,
                        _closeness(ranks.get(to, 0)),
                    ),
                )

    def _match(self, id_: str) -> Match:
        passage, lexical, dense = self.passages[id_], 0, 0
        if self.searches and id_ in self.searches[0].ranks:  # The first search is for the question itself.
            lexical, dense = _retriever_ranks(self.searches[0], id_)
        names = (self.salience(name) for name in self.question.names if passage.mentions(name))
        return Match(
            lexical_rank=_closeness(lexical),
            dense_rank=_closeness(dense),
            terms=self.weight_of(passage.terms & self.question.terms) / self._total,
            subject=self.salience(passage.subject) if self.question.mentions(passage.subject) else 0,
            subject_words=_share(passage.subject, self.question),
            name=max(names, default=0),
        )

    def _leads(self, id_: str) -> dict[Name, float]:
        """The names that a passage adds to the question, and how promising each is."""
        passage, leads = self.passages[id_], {}
        for name in passage.names:
            if novelty := 1 - _share(name, self.question):
                leads[name] = self.salience(name) * novelty
        return leads

    def _pair_signs(self, source: str, to: str) -> tuple[float, float, float]:
        origin, target = self.passages[source], self.passages[to]
        new = 1 - self.match(to).subject_words if origin.subject != target.subject else 0
        shared = (worth for name, worth in self.leads(source).items() if target.mentions(name))
        return (
            new * self.salience(target.subject) if origin.mentions(target.subject) else 0,
            new * _share(target.subject, origin) ** 2,
            max(shared, default=0),
        )

    def _ranks_of_leads(self, id_: str) -> dict[str, int]:
        """Each chunk's best rank in the searches whose words all came from this passage or the question."""
        known, ranks = self.passages[id_].terms | self.question.terms, dict[str, int]()
        for search in self.searches:
            if search.terms <= known and not search.terms <= self.question.terms:
                for rank, found in enumerate((found for found in search.ranks if found != id_), 1):
                    ranks[found] = min(rank, ranks.get(found, rank))
        return ranks

    def _salience(self, name: Name) -> float:
        """How surely a name picks out one thing: its words are rare, and few passages have it."""
        holders = sum([reading.mentions(name) for reading in self._seen])
        others = max(0, holders - 2)  # A link takes two.
        boilerplate = (others / len(self._seen)) ** 2
        return (1 - math.exp(-1.5 * sum(map(rarity, name)))) * self._scarcity(others) * (1 - boilerplate)

    def _scarcity(self, holders: int) -> float:
        return 1 - math.log1p(holders) / math.log(4 * len(self._seen) + 40)


def _searches(run: Run) -> Iterator[Searched]:
    for call in run.calls():
        if call.result and call.result.outcome == OUTCOME_OK and isinstance(asked := intent(call), Search):
            ranking = full_ranking(call.result.candidates, call.result.echoes)
            ranks = {id_: rank for rank, id_ in enumerate(ranking, 1)}
            yield Searched(terms_of(asked.query), ranks, call.result)


def _retriever_ranks(search: Searched, id_: str) -> tuple[int, int]:
    result = search.result
    if result.rerank_scores or id_ not in result.candidates:  # A reranker knows better than either.
        return search.ranks[id_], search.ranks[id_]
    index = list(result.candidates).index(id_)
    return result.lexical_ranks[index], result.dense_ranks[index]


def _closeness(rank: int) -> float:
    """1 for the first rank, falling to 0 for none."""
    return max(0.0, 1 - math.log(rank) / math.log(40)) if rank else 0.0


def _share(name: Name, text: Reading) -> float:
    """How much of a name, by rarity, is among a text's terms."""
    total = sum(map(rarity, name))
    return sum(rarity(word) for word in name if stem(word) in text.terms) / total if total else 0.0
