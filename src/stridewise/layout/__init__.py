"""Element types, and how arrays lie in memory."""
