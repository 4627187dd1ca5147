"""The ways in: gRPC, HTTP, MCP and the console. Each leads through the one gate to a servicer."""
