"""The labels and units that some arrays carry, and whether those of a call agree."""
