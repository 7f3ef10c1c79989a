"""What it takes to compile round the statements that can't be compiled, which are called breaks.

Python runs a copy of the function that has a hook at each *site* (`hooks`). A hook may do the next few statements,
or an expression, by calling them as a function of their own (`outline`), which is traced like any other.
"""
