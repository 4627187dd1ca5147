"""The figures of a chart in an Office file, as the rows of a table."""

from typing import Any

from leafscar.readers.draft import Draft, one_line
from leafscar.readers.number_formats import speller


def write_chart(draft: Draft, chart: Any) -> bool:
    """False if the chart keeps no copy of its figures."""
    rows: dict[tuple[int, str], list[str]] = {}
    for series in chart.iter("{*}ser"):
        name = " ".join(_points(series, "tx").values()) or series.findtext("{*}tx/{*}v", "")
        labels = _points(series, "cat") | _points(series, "xVal")
        for index, value in (_points(series, "val") | _points(series, "yVal")).items():
            rows.setdefault((index, labels.get(index, "")), []).append(f"{name}: {value}" if name else value)
    titles = ("".join(title.itertext("{*}t", "{*}v", with_tail=False)) for title in chart.iter("{*}title"))
    lines = (" | ".join(filter(None, [label, *values])) for (_, label), values in sorted(rows.items()))
    draft.paragraph("\n".join(filter(None, map(one_line, (*titles, *lines)))))
    return bool(rows)


def _points(series: Any, role: str) -> dict[int, str]:
    """By their index. A label of several levels has them all."""
    points: dict[int, str] = {}
    style = series.findtext(f"{{*}}{role}//{{*}}formatCode")  # Only numbers have one.
    for point in series.iterfind(f"{{*}}{role}//{{*}}pt"):
        index, text = int(point.get("idx", 0)), point.findtext("{*}v", "")
        if style and text.lstrip("-")[:1].isdigit():
            text = speller(style)(float(text))
        points[index] = f"{text} {points.get(index, '')}".strip()
    return points
