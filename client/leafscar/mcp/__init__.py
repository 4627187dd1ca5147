"""Leafscar as tools for another model, over the Model Context Protocol."""

from leafscar.distribution import extra

with extra("mcp"):
    from leafscar.mcp.server import build_server

__all__ = ["build_server"]
