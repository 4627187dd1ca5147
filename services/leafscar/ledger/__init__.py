"""The append-only store: stamping, appending, reading, sealing and signing."""
