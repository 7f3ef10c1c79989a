"""Matrix products: one loop nest, round one of a few ways to multiply a block."""
