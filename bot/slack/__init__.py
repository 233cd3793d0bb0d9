"""Slack: turn its payloads into requests, and replies into its messages."""
