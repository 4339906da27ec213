"""`fuse`: a function is traced on stand-ins, and its graph serves while what it captures holds."""

from lanewise.fusion.entry import fuse

__all__ = ["fuse"]
