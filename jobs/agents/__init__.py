"""The coding agents that onelane knows, and the sandbox that they run in."""
