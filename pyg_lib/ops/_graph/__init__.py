"""How plans are made, checked and kept, and the derivatives of sums over their edges."""
