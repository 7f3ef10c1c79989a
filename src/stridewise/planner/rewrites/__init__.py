"""Changes to a graph that come before fusion, and that depend on its sizes or strides."""
