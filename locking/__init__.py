"""Take turns. This package knows no job, and imports only the standard library."""
