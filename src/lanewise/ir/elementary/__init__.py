"""The transcendental functions, each written once for float32 and float64.

They use only primitives that every device rounds alike, and no wider type. Steps whose rounding
would show in a result are taken in pairs of floats, so that each stays within 1 ulp.
"""
