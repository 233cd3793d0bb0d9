"""One lane for each repository."""
