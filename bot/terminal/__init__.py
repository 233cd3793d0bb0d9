"""The terminal: turn arguments into requests, and replies into text."""
