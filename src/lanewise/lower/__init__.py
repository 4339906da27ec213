"""From a graph to loops: fusion, scheduling, and the rewrites that all targets share."""
