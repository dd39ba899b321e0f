"""The ways in that stay running: the MCP server and the web pages."""
