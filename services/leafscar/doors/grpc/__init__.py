"""A replica's gRPC port."""
