"""The optional port: `/healthz`, `/metrics` and webhooks. Nothing here is loaded unless `[http]` is configured."""
