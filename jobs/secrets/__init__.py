"""Find the values that are secret, and keep them out of output."""
