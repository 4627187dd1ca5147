"""Repairs: rebuilding derived state, and recovering after a restore from a backup."""
