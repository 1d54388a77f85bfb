"""The three backends, what they have in common, and the choice among them."""
