"""A verified run as one self-contained web page, for a reader who is no engineer."""

from leafscar.report.page import render

__all__ = ["render"]
