"""Start programs, and stop them with all that they started."""
