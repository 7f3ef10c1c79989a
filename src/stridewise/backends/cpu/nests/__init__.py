"""Whole programs: a nest of loops and branches as native functions, on vectors and threads where turns allow."""
