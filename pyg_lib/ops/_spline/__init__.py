"""B-spline bases, and the products that they weight."""
