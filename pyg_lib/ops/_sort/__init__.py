"""Sorting integers."""
