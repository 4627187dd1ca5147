"""Each corpus's index in OpenSearch. It is derived from the ledger, and can be made again at any time."""
