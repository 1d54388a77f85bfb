"""Timing, checking and reporting, for all suites."""
