"""What a plan holds: how it is made, checked and kept."""
