"""Launchers of the functions that both libraries have. Each is told which one to call."""
