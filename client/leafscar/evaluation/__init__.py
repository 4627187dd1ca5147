"""Scores runs against labelled queries: BEIR folders in, measures and TREC run files out."""
