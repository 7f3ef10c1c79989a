"""From a graph to steps over buffers: what runs where, what is fused, and in which loop order."""
