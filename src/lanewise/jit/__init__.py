"""A typed builder for LLVM IR, and the loader of its machine code."""
