"""Searching: the runs, the policies that decide their turns, the tools' retrieval, and the models behind both."""
