"""Each corpus's index in OpenSearch. It is derived from the ledger, and can be rebuilt at any time."""
