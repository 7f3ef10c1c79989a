"""Functions on lanes, written with the builder's operators. A lane's result depends on that lane alone."""
