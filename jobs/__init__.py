"""Turn commands into jobs, and run them under their locks. This package knows no Slack."""
