"""Block-quantised data in kernels. All of it is generated from the rows of `layout.encodings`."""
