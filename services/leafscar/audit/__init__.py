"""Queries and proofs over the record. This package appends only the outcomes of verifications."""
