"""Works out, with no model, what a follow-up asks, and about which documents."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.corpus.scope import Scope
from leafscar.corpus.text.periods import spans_in
from leafscar.corpus.text.words import name_words, words_of
from leafscar.harness.state import Run, version_of
from leafscar.harness.tools import MAX_QUERY_CHARACTERS, Focus
from leafscar.search.retrieval import references
from leafscar.search.retrieval.focus import Focuser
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


_NOTHING = _Subject((), ())


@dataclass(frozen=True)
class FollowUps:
    focuser: Focuser

    async def resolve(
        self, scope: Scope, typed: str, followed: Run, cited: Collection[int]
    ) -> ConversationRecalled:
        """`cited` are the versions that the followed run's latest answer cites."""
        question = typed
        versions, names = _subject_of(followed, cited)
        before = _Subject([*(await self.focuser.counterparts(scope, versions)).values()], names)
        refers_back, topic = references.refers_back(question), _topic_of(followed, names)
        focus = await self.focuser.focus(scope, question)
        if focus and (not refers_back or _is_clear(focus)):
            subject, sought = _with_named(focus, before, question, topic, refers_back=refers_back)
        elif (scope.per_document or references.asks_of_others(question)) and not refers_back:
            is_elliptical = references.is_elliptical(question, ())
            subject, sought = _NOTHING, _completed(question, topic) if is_elliptical else question
        else:
            question = await self._with_capitals(scope, question, followed)
            subject, sought = _with_none_named(before, question, topic, refers_back=refers_back)
        if not (subject.versions or refers_back or sought != question):
            subject = _NOTHING  # What was in hand is in no corpus of this search.
        if subject.names and (spans_in(sought) or not subject.versions):
            sought = f"{sought} ({', '.join(subject.names)})"
            if await self.focuser.focus(scope, sought):  # The same party, perhaps in another year's report.
                subject = subject._replace(versions=())
        content = ConversationRecalled.Content(names=subject.names)
        content.sought = "" if sought == typed else sought[:MAX_QUERY_CHARACTERS]
        in_hand = sorted(set(subject.versions))[:MOST_IN_HAND]
        return ConversationRecalled(in_hand=in_hand, refers_back=refers_back, content=content)

    async def _with_capitals(self, scope: Scope, question: str, followed: Run) -> str:
        """People type names in lower case. A word that the last passages have in lower case is no name."""
        seen = " ".join(chunk.passage.text for chunk in followed.seen.values())
        words = {word: sure for word, sure in references.possible_names(question).items() if word not in seen}
        titled = await self.focuser.titled(scope, [word for word, is_sure in words.items() if not is_sure])
        return references.with_capitals(question, {*titled, *filter(words.get, words)})


def _with_named(
    focus: Focus, before: _Subject, question: str, topic: str, *, refers_back: bool
) -> tuple[_Subject, str]:
    """The subject of a question that names documents, and what to search for."""
    if refers_back:  # A comparison.
        return _Subject(
            [*before.versions, *focus.versions], [*dict.fromkeys([*before.names, *focus.names])]
        ), question
    names = [*focus.names, *_CAPITALISED.findall(question)]
    if not (references.is_elliptical(question, names) or references.only_names_a_document(question)):
        return _NOTHING, question
    return (
        (_NOTHING, _completed(question, topic))
        if spans_in(question)
        else (_Subject(focus.versions, focus.names), topic)
    )


def _with_none_named(
    before: _Subject, question: str, topic: str, *, refers_back: bool
) -> tuple[_Subject, str]:
    """The question may still have the name of a short document, or of a party that the corpus lacks."""
    own = references.names_in(question)
    is_elliptical = references.is_elliptical(question, own) or (
        bool(own) and references.only_names_a_document(question)
    )
    is_new = any(not _mentions(" ".join(before.names), name) for name in own)
    names_others = references.names_parties(question) and not any(
        _mentions(question, name) for name in before.names
    )
    sought = _completed(question, topic) if is_elliptical or (refers_back and not before.names) else question
    return _NOTHING if (names_others or (is_elliptical and is_new)) and not refers_back else before, sought


def _completed(question: str, topic: str) -> str:
    """A period in the question takes the place of the earlier one."""
    return f"{references.without_periods(topic) if spans_in(question) else topic} {question}"


def _subject_of(run: Run, cited: Collection[int]) -> _Subject:
    """What a run turned out to be about: the documents that it named or kept to, or else those that answered it."""
    results = run.results
    first = next((call.result for call in run.calls() if call.result), None)
    if first and first.focus:
        versions = cited if set(first.focus) & set(cited) else [*first.focus, *cited]
        return _Subject([*versions], first.content.names or run.recalled.content.names)
    still = [name for name in run.recalled.content.names if results and _mentions(_heading(results[0]), name)]
    known = [*references.names_in(run.sought), *still]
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
    for name in (*names, *references.names_in(topic)):
        topic = re.sub(rf"\(?{re.escape(name)}(?:['’]s)?\)?", " ", topic)
    return " ".join(topic.split())[:_TOPIC_CHARACTERS]


def _is_clear(focus: Focus) -> bool:
    """Beside "it", a capitalised term that a few documents open with is more likely what is asked than a name."""
    return focus.is_sure or any(references.names_in(f"of {name.title()}") for name in focus.names)


def _heading(chunk: Chunk) -> str:
    return " ".join([*name_words(chunk.passage.document), chunk.passage.title])


def _mentions(text: str, name: str) -> bool:
    return set(words_of(name)) <= set(words_of(text))
