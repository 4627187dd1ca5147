"""Ingesting a batch of documents: which are admitted, and the outcome for each."""
