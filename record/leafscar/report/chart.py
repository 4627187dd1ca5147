"""The geometry of the chart: for each turn, what was in view, and what had been pruned by then."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.harness.prompts import at_each_prompt
from leafscar.v1.events_pb2 import Event

WIDTH, HEIGHT = 760, 220
_LEFT, _TOP, _BOTTOM = 56, 18, 26
_WIDEST_BAR = 64


@dataclass(frozen=True)
class Bar:
    turn: int
    in_view: int
    pruned: int
    x: float
    width: float


@dataclass(frozen=True)
class Chart:
    bars: Sequence[Bar]
    ticks: Sequence[int]
    width: int = WIDTH
    height: int = HEIGHT
    left: int = _LEFT

    def y(self, tokens: int) -> float:
        return round(HEIGHT - _BOTTOM - tokens / self.ticks[-1] * (HEIGHT - _TOP - _BOTTOM), 1)


def chart_of(history: Sequence[Event]) -> Chart:
    sizes = [
        (event.prompt_issued.prompt_tokens, sum(run.seen[chunk_id].tokens for chunk_id in run.pruned))
        for event, run in at_each_prompt(history)
    ]
    return stacked(sizes)


def stacked(sizes: Sequence[tuple[int, int]], least: int = 10) -> Chart:
    """A bar for each pair, with its second figure on top of its first. The axis reaches `least`."""
    slot = (WIDTH - _LEFT) / max(len(sizes), 1)
    width = min(slot * 0.7, _WIDEST_BAR)
    bars = [
        Bar(at + 1, in_view, pruned, round(_LEFT + (at + 0.5) * slot - width / 2, 1), round(width, 1))
        for at, (in_view, pruned) in enumerate(sizes)
    ]
    tallest = max([least, *map(sum, sizes)])
    magnitude = 10 ** int(math.log10(tallest / 4))
    step = next(magnitude * n for n in (1, 2, 5, 10) if magnitude * n * 4 >= tallest)
    return Chart(bars, range(0, tallest + step, step))
