"""The native code around the kernels: the thread pool, the runner and the door."""
