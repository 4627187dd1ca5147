"""A replica's HTTP port: the API as JSON, MCP, and the console. Each leads through the gate."""
