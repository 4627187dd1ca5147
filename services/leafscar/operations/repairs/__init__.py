"""Repairs: making derived state again, and going on after a restore from a backup."""
