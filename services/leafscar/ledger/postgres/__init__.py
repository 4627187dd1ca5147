"""Postgres itself: the pool, its errors and its statements. Every room uses it for its own tables."""
