"""Launchers of the functions that both libraries have. Each takes its backend's `Call`."""
