"""Settings, and the one place where the service is put together."""
