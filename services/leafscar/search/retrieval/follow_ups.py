"""Works out, with no model, what a follow-up asks, and about which documents."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.corpus.scope import Scope
from leafscar.corpus.text.words import name_words, words_of
from leafscar.harness.state import Run, version_of
from leafscar.harness.tools import MAX_QUERY_CHARACTERS, Focus
from leafscar.record.format import chunks_of
from leafscar.search.retrieval import references
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.periods import spans_in
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.run_facts_pb2 import ConversationRecalled

MOST_IN_HAND = 200
_BY_TOPIC, _NEAR_THE_BEST = 3, 0.9
_TOPIC_CHARACTERS = 500
_CAPITALISED = re.compile(r"\b[A-Z]\S*")


class _Subject(NamedTuple):
    versions: Sequence[int]
    names: Sequence[str]
    """As a question had them. Empty if the documents were found by their topic."""


@dataclass(frozen=True)
class FollowUps:
    focuser: Focuser

    async def resolve(
        self, scope: Scope, question: str, followed: Run, cited: Collection[int]
    ) -> ConversationRecalled:
        """`cited` are the versions that the followed run's latest answer cites."""
        versions, names = _subject_of(followed, cited)
        hand = [*(await self.focuser.counterparts(scope, versions)).values()]
        refers_back, focus = references.refers_back(question), await self.focuser.focus(scope, question)
        if focus and (set(focus.versions) <= set(hand) or (refers_back and not _is_clear(focus))):
            focus = None
        own_names = focus.names if focus else references.names_in(question)
        new_names = [name for name in own_names if not _mentions(" ".join(names), name)]
        has_period = bool(spans_in(question))
        is_elliptical = references.is_elliptical(
            question, [*own_names, *(_CAPITALISED.findall(question) if focus else ())]
        )

        parts = [question]
        if is_elliptical or (refers_back and not names):
            topic = _topic_of(followed, names)
            parts.insert(0, references.without_periods(topic) if has_period else topic)
        if focus and refers_back:  # A comparison.
            hand, names = [*hand, *focus.versions], [*names, *new_names]
        elif focus or (is_elliptical and new_names and not refers_back):
            hand, names = [], []
        elif names and (has_period or not hand):
            parts.append(f"({', '.join(names)})")
            if await self.focuser.focus(
                scope, " ".join(parts)
            ):  # The same party, perhaps in another year's report.
                hand = []
        sought = " ".join(parts) if len(parts) > 1 else ""
        content = ConversationRecalled.Content(names=names, sought=sought[:MAX_QUERY_CHARACTERS])
        return ConversationRecalled(
            in_hand=sorted(set(hand))[:MOST_IN_HAND], refers_back=refers_back, content=content
        )


def _subject_of(run: Run, cited: Collection[int]) -> _Subject:
    """What a run turned out to be about: the documents that it named or kept to, or else those that answered it."""
    results = list(chunks_of(run.end)) if run.end else []
    first = next((call.result for call in run.calls() if call.result), None)
    if first and first.focus:
        versions = cited if set(first.focus) & set(cited) else [*first.focus, *cited]
        return _Subject([*versions], first.content.names or run.recalled.content.names)
    known = [*references.names_in(run.sought), *run.recalled.content.names]
    if named := [
        chunk for chunk in results[:_BY_TOPIC] if any(_mentions(_heading(chunk), name) for name in known)
    ]:
        names = [
            name for name in dict.fromkeys(known) if any(_mentions(_heading(chunk), name) for chunk in named)
        ]
        return _Subject([*(version_of(chunk.id) for chunk in named), *cited], names)
    if cited or not results:
        return _Subject([*cited], ()) if cited else _Subject(run.recalled.in_hand, run.recalled.content.names)
    best = (chunk for chunk in results[:_BY_TOPIC] if chunk.score >= _NEAR_THE_BEST * results[0].score)
    return _Subject([version_of(chunk.id) for chunk in (results if run.started.per_document else best)], ())


def _topic_of(run: Run, names: Sequence[str]) -> str:
    """What a run asked, without whom it asked it of."""
    first = next((call.result for call in run.calls() if call.result), None)
    topic = (first.content.rest if first and not run.started.model else "") or run.sought
    for name in names:
        topic = re.sub(rf"\(?{re.escape(name)}(?:['’]s)?\)?", " ", topic)
    return " ".join(topic.split())[:_TOPIC_CHARACTERS]


def _is_clear(focus: Focus) -> bool:
    """Beside "it", a capitalised term that a few documents open with is more likely what is asked than a name."""
    return focus.is_sure or any(references.names_in(f"of {name.title()}") for name in focus.names)


def _heading(chunk: Chunk) -> str:
    return " ".join([*name_words(chunk.passage.document), chunk.passage.title])


def _mentions(text: str, name: str) -> bool:
    return set(words_of(name)) <= set(words_of(text))
