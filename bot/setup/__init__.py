"""From nothing to a running bot: `init`, `doctor` and `service`."""
