"""Scores runs against labelled queries: BEIR folders and evidence spans in, measures and TREC run files out."""
