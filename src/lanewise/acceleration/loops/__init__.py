"""Compiles a Python loop, with all that it calls, into one native function. See Note [Loops].

`walker` follows its bytecode on the symbolic `values`, and `operations` says what each instruction
emits. `leaving` turns those values back into Python's objects.
"""
