"""Commands from Slack, schedules and terminals, while processes are killed and Slack misbehaves.

`storm` does the damage, and `verdict` judges what is left. A seed fixes what is sent and which faults strike. Which
process a kill meets depends on timing too.
"""
