"""From nothing to a running bot: `init`, `doctor`, `service`, `integrate` and `join`."""
