"""The table of ops, graphs of them, the stand-ins that record one, and reverse mode."""
