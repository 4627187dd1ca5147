"""The turns: search, follow leads twice, answer. Each is a function of the run alone."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from leafscar.harness.actions import ToolUse, call_tools, give_answer
from leafscar.harness.state import Run
from leafscar.harness.tools import RESULT_TOKENS
from leafscar.operations.turns import in_thread
from leafscar.search.policies.base import Question
from leafscar.search.policies.builtin.chains import Chain, find_chains, rank
from leafscar.search.policies.builtin.evidence import Evidence
from leafscar.search.policies.builtin.leads import Lead, best_leads
from leafscar.search.policies.single_pass import SinglePass, wants_more
from leafscar.v1.common_pb2 import Citation
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE, ModelResponded, ToolCallFinished

SEARCHES_BY_TURN = {2: 3, 3: 2}
# Beyond the ten best, a passage is kept, or cited, only if it has this chance. A broad topic has many such.
FEWEST = 10
BEST_FEW = 5
MOST_KEPT, WORTH_KEEPING = 24, 0.002
MOST_CITED, WORTH_CITING = 20, 0.02


class Builtin:
    prompt_format = PROMPT_FORMAT_STATE
    model = ""

    async def respond(self, question: Question) -> ModelResponded:
        return await in_thread(decide, question.run)


def decide(run: Run) -> ModelResponded:
    turn = len(run.turns)
    if turn == 1:
        return call_tools("Start with the question as it was asked.", [_search(run.sought)])
    if run.started.per_document:
        return SinglePass().turn(run)
    if (first := run.turns[0].calls[0].result) and first.focus:
        return _within_the_named(run, first)
    evidence = Evidence(run)
    chains = find_chains(evidence)
    ranking = _with_the_search(run, rank(chains))
    if turn not in SEARCHES_BY_TURN or turn >= run.started.budget.max_turns:
        return _for_top_k(run) or _answer(run, evidence, ranking)
    kept = _affordable(run, [chain.passages[-1] for chain in _best(run, ranking, MOST_KEPT, WORTH_KEEPING)])
    leads = best_leads(evidence, chains, _searches_allowed(run, kept))
    calls = [_search(lead.query) for lead in leads]
    reasoning = [_why_follow(run, lead) for lead in leads]
    if dropped := list(ranking)[len(kept) :]:
        calls.insert(0, ("prune_chunks", {"chunk_ids": dropped}))
        reasoning.append(f"Prune the {len(dropped)} least tied to the question or to its best passages.")
    return (
        call_tools(" ".join(reasoning), calls)
        if calls
        else _for_top_k(run) or _answer(run, evidence, ranking)
    )


def _within_the_named(run: Run, first: ToolCallFinished) -> ModelResponded:
    """Names in a contract lead only to that contract, so this reads further down the first search's results."""
    names = " and ".join(first.content.names) or "the documents in hand"
    has_more = len(run.turns) == 2 < run.started.budget.max_turns and len(first.candidates) > len(first.shown)
    if has_more and _searches_allowed(run, [chunk.id for chunk in run.live]):
        return call_tools(
            f"The question is about {names}: look further down its results.", [_search(run.sought)]
        )
    return _for_top_k(run) or give_answer(
        "Keep the order of the search.",
        (
            Citation(id=chunk.id, justification=f"Rank {rank} in a search within {names}.")
            for rank, chunk in enumerate(run.live, 1)
        ),
    )


def _with_the_search(run: Run, ranking: Mapping[str, Chain]) -> dict[str, Chain]:
    """Chains suit passages that are each about one subject. The search's order wins for parts of long documents, and
    its top hit wins if that is also BM25's top hit and among the best few chains."""
    first = run.turns[0].calls[0]
    found = [id_ for id_ in first.shown if id_ in ranking]
    parts = sum(run.seen[id_].passage.excerpt or run.seen[id_].passage.start > 0 for id_ in found)
    if 2 * parts <= len(found):
        is_sure = first.result and first.result.lexical_ranks[:1] == [1]
        found = [id_ for id_ in first.shown[:1] if is_sure and id_ in list(ranking)[:BEST_FEW]]
    return {id_: ranking[id_] for id_ in (*found, *ranking)}


def _for_top_k(run: Run) -> ModelResponded | None:
    if wants_more(run):
        return call_tools("The caller asked for more: look further down the results.", [_search(run.sought)])
    return None


def _best(run: Run, ranking: Mapping[str, Chain], most: int, worth: float) -> list[Chain]:
    chains, fewest = list(ranking.values()), max(FEWEST, run.started.top_k)
    return chains[:fewest] + [chain for chain in chains[fewest:most] if chain.chance >= worth]


def _search(query: str) -> ToolUse:
    return "search_corpus", {"query": query}


def _affordable(run: Run, ranked: Sequence[str]) -> list[str]:
    """The best chunks that fit in half the soft limit, which leaves the other half for new results."""
    totals = accumulate(run.seen[id_].tokens for id_ in ranked)
    return [*ranked[: max(1, sum(total <= run.started.budget.soft // 2 for total in totals))]]


def _searches_allowed(run: Run, kept: Sequence[str]) -> int:
    """How many searches this turn can make with no risk of rejection, however long their results."""
    overhead = run.turns[-1].prompt.prompt_tokens - sum(chunk.tokens for chunk in run.live)
    room = run.started.budget.reject - overhead - sum(run.seen[id_].tokens for id_ in kept)
    return min(SEARCHES_BY_TURN[len(run.turns)], 1 + room // (RESULT_TOKENS + RESULT_TOKENS // 8))


def _why_follow(run: Run, lead: Lead) -> str:
    if not lead.source:
        return "Single passages cover the question: look further down its results."
    return f"{_label(run, lead.source)} brings up {', '.join(lead.names)}: follow that."


def _answer(run: Run, evidence: Evidence, ranking: Mapping[str, Chain]) -> ModelResponded:
    cited = _best(run, ranking, MOST_CITED, WORTH_CITING)
    return give_answer(
        "Rank the passages by how well they match the question, or continue one that does."
        if cited
        else "Nothing matches the question.",
        (Citation(id=chain.passages[-1], justification=_why_cite(run, evidence, chain)) for chain in cited),
    )


def _why_cite(run: Run, evidence: Evidence, chain: Chain) -> str:
    *before, last = chain.passages
    words = evidence.words_for(evidence.open_terms(before) & evidence.passages[last].terms)[:5]
    reasons = [f"Has {', '.join(words)} from the question."] if words else []
    if before and (name := evidence.shared_name(before[-1], last)):
        reasons.insert(0, f"Linked to {_label(run, before[-1])} by {name}.")
    return " ".join(reasons) or "Close in meaning to a search for the question."


def _label(run: Run, id_: str) -> str:
    title = run.seen[id_].passage.title
    return f"“{title[:80]}” ({id_})" if title else id_
