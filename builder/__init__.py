"""Compiles the native libraries at install time. Imports neither torch nor pyg_lib."""
