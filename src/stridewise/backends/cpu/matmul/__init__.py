"""Matrix products: one loop nest, round one of three ways to multiply a block."""
