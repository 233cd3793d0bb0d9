"""A keyed mutex for threads, tasks and processes. This package knows no job, and imports only the standard library."""
