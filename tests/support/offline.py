"""Plays the harness with no servers: completions and retrieval are given."""

import re

from leafscar.harness import render2, steps, tokens
from leafscar.harness.answers import conclude
from leafscar.harness.completions import parse_completion
from leafscar.harness.fold import apply, fold
from leafscar.harness.prompts import Renderer
from leafscar.harness.results import settle
from leafscar.harness.tools import Candidate, Found
from leafscar.harness.wording import DEFAULT
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Budget, Chunk, Passage
from leafscar.v1.events_pb2 import Event

CONTROL = {
    "<|start|>": tokens.START,
    "<|end|>": tokens.END,
    "<|message|>": tokens.MESSAGE,
    "<|channel|>": tokens.CHANNEL,
    "<|constrain|>": tokens.CONSTRAIN,
    "<|call|>": tokens.CALL,
    "<|return|>": tokens.RETURN,
}


def harmony(text):
    """Token ids for text in which control tokens are spelled out."""
    parts = re.split(r"(<\|\w+\|>)", text)
    return [
        token for part in parts for token in ([CONTROL[part]] if part in CONTROL else tokens.encode(part))
    ]


def chunk(chunk_id, text):
    return Chunk(id=chunk_id, tokens=tokens.count(text), passage=Passage(text=text))


class Offline:
    def __init__(self, query="q", *, wording=DEFAULT, date="2026-03-26", version=render2.VERSION, **budget):
        limits = {"soft": 16384, "reject": 24326, "window": 32268, "max_turns": 32, "max_seconds": 60}
        started = facts.RunStarted(
            prompt_format=facts.PROMPT_FORMAT_HARMONY,
            render_version=version,
            date=date,
            budget=Budget(**limits | budget),
            content=facts.RunStarted.Content(query=query, wording=wording),
        )
        self.events = [Event(stream="runs/r", run_started=started)]
        self.run = fold(self.events)
        self.renderer = Renderer(started)
        self.prompts = []
        self._advance()

    def turn(self, completion, chunks_by_call=()):
        """Answers the open prompt, and settles each call with the chunks given for it."""
        response = parse_completion(
            harmony(completion) if isinstance(completion, str) else completion, self.run
        )
        response.turn = len(self.run.turns)
        self._record(Event(model_responded=response))
        for call in self.run.pending:
            chunks = chunks_by_call[call.index] if call.index < len(chunks_by_call) else []
            found = None if chunks is None else Found([Candidate(chunk) for chunk in chunks])
            for event in settle(self.run, call, found, self.renderer).events:
                self._record(event)
        self._advance()

    def _advance(self):
        match steps.next_step(self.run, self.renderer, now=0):
            case steps.Issue(prompt):
                self._record(Event(prompt_issued=prompt))
                self.prompts.append(list(self.renderer.prompt(self.run).tokens))
            case steps.Conclude(cut_short):
                self._record(Event(run_completed=conclude(self.run, cut_short)))

    def _record(self, event):
        self.events.append(event)
        self.run = apply(self.run, event)
