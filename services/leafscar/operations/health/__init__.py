"""Whether the service is well: `doctor` for an operator, and `monitor` for the replica itself."""
