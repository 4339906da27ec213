"""The conformance kit: every op, dtype, layout and strategy against an oracle, on any device."""

from lanewise.testing.kit import check, check_compiles
from lanewise.testing.report import Report

__all__ = ["Report", "check", "check_compiles"]
