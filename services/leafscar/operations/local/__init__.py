"""The local stack: PostgreSQL, OpenSearch and the service on one machine, with no Docker."""
