"""Erasure, and the holds and retention periods that block it."""
