"""95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence

_Z = 1.959964


def wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    if not trials:
        return 0, 1
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(centre - margin, 0), min(centre + margin, 1)


def normal_margin(values: Sequence[float]) -> float:
    """Half the width of the interval of their mean."""
    return _Z * statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0
