"""The CPU back end: explicit-vector LLVM kernels and the threads that run them."""
