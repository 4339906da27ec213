"""From expressions to machine code: a typed builder for LLVM IR, and the JIT."""
