"""Errors, dtypes, shapes and devices: the vocabulary that every other layer shares."""
