"""Ops and graphs as plain data, and the stand-ins that record a graph."""
