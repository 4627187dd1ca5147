"""Running the service: settings, wiring, background jobs, health, telemetry, repairs and the local stack."""
