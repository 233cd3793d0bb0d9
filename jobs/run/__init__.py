"""Decide which job starts when, start it, and close those that have died."""
