"""Checking the whole ledger. `verifier` lists the steps, and each step has a module."""
