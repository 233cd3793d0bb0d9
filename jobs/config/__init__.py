"""The settings: `onelane.toml` and `.env`."""
