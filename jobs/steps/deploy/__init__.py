"""Deploys and rollbacks."""
