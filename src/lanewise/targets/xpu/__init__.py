"""Accelerators with their own memory that are not CUDA, through OpenCL."""
