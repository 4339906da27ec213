"""Memory pools and the disk cache, which back ends share."""
