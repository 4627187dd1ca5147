"""What decides each turn. Every policy has the same tools, budget and events."""
