"""Verified runs as self-contained web pages, for non-technical readers."""

from leafscar.report.index import Row, render_index
from leafscar.report.page import render

__all__ = ["Row", "render", "render_index"]
