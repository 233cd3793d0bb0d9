"""The ways in and out: Slack, the terminal, schedules, pushes, webhooks and agents outside onelane."""
