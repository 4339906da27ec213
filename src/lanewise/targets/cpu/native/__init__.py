"""The native code around the kernels: the thread pool, the runner, and the path of a warm call."""
