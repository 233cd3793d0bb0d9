"""Several machines on one Slack app. One machine needs none of this."""
