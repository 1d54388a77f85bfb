"""The typed products."""
