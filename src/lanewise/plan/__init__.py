"""Pure functions that turn loops into normalised nests and lay out scratch."""
