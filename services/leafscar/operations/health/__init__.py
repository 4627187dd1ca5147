"""The service's health: `doctor` for an operator, and `monitor` for the replica itself."""
