"""The native side of a call: an interpreter for plans, a thread pool and a pool of buffers. It is compiled once."""
