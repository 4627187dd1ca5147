"""Corpora and their documents: versions, chunks and tombstones."""
