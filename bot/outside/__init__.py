"""The ways in for coding agents that run outside onelane: their hook, the MCP server, and the lane that they take."""
