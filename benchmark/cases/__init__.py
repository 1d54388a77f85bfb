"""What the suites run."""
