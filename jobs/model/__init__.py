"""Plain data: what is asked, what is planned, and what is stored."""
