"""Front ends: what makes a graph."""
