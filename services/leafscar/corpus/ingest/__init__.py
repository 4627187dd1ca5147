"""Taking a batch of documents in: which are admitted, and what becomes of each."""
