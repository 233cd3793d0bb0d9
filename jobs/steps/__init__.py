"""What each kind of step does. A step's function is marked with `@perform.register`."""
