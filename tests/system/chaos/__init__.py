"""Commands from Slack, schedules and terminals, while processes are killed and Slack misbehaves.

`storm` does the damage, to the `projects` that `configuration` sets up, and `orders` has its git, deploy and agent
commands. `verdict` judges the queue and the cards, and `features` the rest, from the `records` that the steps keep. The
two `hosts_` modules do the like on several machines.

A seed fixes which commands are sent and which faults strike. The rest depends on timing too.
"""
