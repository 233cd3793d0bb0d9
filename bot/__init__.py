"""The front doors: Slack, schedules and the terminal."""
