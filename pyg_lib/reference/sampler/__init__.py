"""Graph sampling in vectorised torch. Indices are int64 throughout, whatever the graph's dtype."""
