"""Deploy on push: poll each project's remote, and send a `deploy` of the newest commit that may go out.

It is a sender like any other, with a schedule's rights, so its jobs meet every rule that a person's would.
"""
