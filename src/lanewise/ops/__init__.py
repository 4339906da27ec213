"""The operators, one file per family, each function beside its record."""
