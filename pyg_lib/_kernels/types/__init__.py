"""What the ops and all backends pass to each other."""
