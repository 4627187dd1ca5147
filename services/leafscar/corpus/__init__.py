"""Corpora, versions, chunks and their indexes. This room knows nothing of callers."""
