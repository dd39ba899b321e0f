"""The servers: MCP, the JSON API, the proxy and the inspector."""
