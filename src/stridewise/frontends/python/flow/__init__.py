"""Python's loops and branches as regions of the graph.

`rewriter` turns a function's control flow into calls of `runner` and `comprehensions`. What is known while tracing runs
as Python would run it. Otherwise each path is traced, and where paths meet (`joins`), whatever differs between their
states (`state`) goes through phis (`forms`). A loop's body is traced until the forms at its top take in what comes
round from its bottom.
"""
