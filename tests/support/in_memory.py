"""Plays a policy that reads the state against a few texts, which a toy word-overlap search ranks."""

import re
from collections import Counter

from leafscar.harness import render2, steps, tokens
from leafscar.harness.answers import conclude
from leafscar.harness.fold import apply, fold
from leafscar.harness.prompts import Renderer
from leafscar.harness.results import settle
from leafscar.harness.tools import Candidate, Found, Search, intent
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Budget, Chunk, Passage
from leafscar.v1.events_pb2 import Event


def _words(text):
    return {word[:7] for word in re.findall(r"\w{4,}", text.lower())}


class InMemory:
    def __init__(self, documents):
        """Each document is an id, a title and a text, and makes one chunk."""
        self._chunks = [
            Chunk(
                id=f"{n}_0", tokens=tokens.count(text), passage=Passage(document=id_, title=title, text=text)
            )
            for n, (id_, title, text) in enumerate(documents, 1)
        ]
        self._holders = Counter(word for chunk in self._chunks for word in _words(chunk.passage.text))

    def play(self, query, decide, *, rescue=False, **budget):
        limits = {"soft": 16384, "reject": 24326, "window": 32268, "max_turns": 32, "max_seconds": 60}
        started = facts.RunStarted(
            prompt_format=facts.PROMPT_FORMAT_STATE,
            render_version=render2.VERSION,
            rescue=rescue,
            budget=Budget(**limits | budget),
            content=facts.RunStarted.Content(query=query),
        )
        run, renderer = fold([Event(stream="runs/r", run_started=started)]), Renderer(started)
        while not run.end:
            for event in self._step(run, renderer, decide):
                run = apply(run, event)
        return run

    def _step(self, run, renderer, decide):
        match steps.next_step(run, renderer, now=0):
            case steps.Issue(prompt):
                return [Event(prompt_issued=prompt)]
            case steps.Ask():
                response = decide(run)
                response.turn = len(run.turns)
                return [Event(model_responded=response)]
            case steps.Execute([call, *_]):
                found = self._search(asked.query, run) if isinstance(asked := intent(call), Search) else None
                return settle(run, call, found, renderer).events
            case steps.Conclude(cut_short):
                return [Event(run_completed=conclude(run, cut_short))]

    def _search(self, query, run):
        def score(chunk):
            return sum(1 / self._holders[word] for word in sorted(_words(query) & _words(chunk.passage.text)))

        ranking = sorted(self._chunks, key=score, reverse=True)
        new = [chunk for chunk in ranking if chunk.id not in run.seen]
        return Found(
            [Candidate(chunk, rank, rank) for rank, chunk in enumerate(new, 1)],
            [facts.Echo(chunk=c.id, rank=rank) for rank, c in enumerate(ranking[:10], 1) if c.id in run.seen],
        )
