"""Sizes, index maps, and what is known of them."""
