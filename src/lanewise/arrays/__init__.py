"""Tensor, and how every other library's arrays are read and made."""
