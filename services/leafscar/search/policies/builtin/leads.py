"""The searches that follow the likeliest chains one hop further."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leafscar.search.policies.builtin.chains import Chain
from leafscar.search.policies.builtin.evidence import Evidence
from leafscar.search.policies.builtin.words import names_in, terms_of

NAMES_PER_QUERY = 3
_FAINTEST = 0.1
_CHAINS = 6
_QUERIES_PER_CHAIN = 4
_MOST_OPEN_WORDS = 16


@dataclass(frozen=True)
class Lead:
    source: str
    """The chunk that has the names. Empty for the lead that only looks further down the question's results."""
    names: Sequence[str]
    query: str
    promise: float


def best_leads(evidence: Evidence, chains: Sequence[Chain], count: int) -> list[Lead]:
    """Up to `count` leads whose names no search has had yet."""
    if count <= 0:
        return []
    open_ended = [chain for chain in chains if len(chain.passages) < 3][:_CHAINS]
    leads = [lead for chain in open_ended for lead in _follow(evidence, chain)]
    # Where single passages cover the question, it is a topic, and more of the same is what helps.
    covered = (c.chance * (1 - evidence.unanswered(c.passages)) for c in chains if len(c.passages) == 1)
    leads.append(Lead("", (), evidence.query, sum(covered)))
    tried, chosen = [search.terms for search in evidence.searches], []
    for lead in sorted(leads, key=lambda lead: -lead.promise):
        fresh = not lead.source or not any(terms_of(" ".join(lead.names)) <= terms for terms in tried)
        if fresh and lead.promise:
            tried.append(terms_of(lead.query))
            chosen.append(lead)
    return chosen[:count]


def _follow(evidence: Evidence, chain: Chain) -> Iterator[Lead]:
    """Leads of a few names each, along with the words of the question that the chain lacks."""
    source = chain.passages[-1]
    rest = " ".join(evidence.words_for(evidence.open_terms(chain.passages))[:_MOST_OPEN_WORDS])
    names = _promising_names(evidence, source)[: NAMES_PER_QUERY * _QUERIES_PER_CHAIN]
    promise = chain.chance / len(chain.passages)
    for start in range(0, len(names), NAMES_PER_QUERY):
        group = names[start : start + NAMES_PER_QUERY]
        yield Lead(source, group, f"{', '.join(group)} {rest}".strip(), promise)
        promise /= 2


def _promising_names(evidence: Evidence, id_: str) -> list[str]:
    """Rare names first, and names from sentences that are relevant to the question."""
    passage, leads = evidence.passages[id_], evidence.leads(id_)
    context = dict.fromkeys(leads, 0.0)
    for sentence in passage.sentences():
        relevance = evidence.weight_of(terms_of(sentence))
        for name in names_in(sentence).keys() & leads.keys():
            context[name] = max(context[name], relevance)
    top = max(context.values(), default=0) or 1
    order = sorted(leads, key=lambda name: -leads[name] * (1 + context[name] / top))
    return [passage.names[name] for name in order if leads[name] > _FAINTEST]
