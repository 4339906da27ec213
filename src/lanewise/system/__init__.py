"""What back ends share from the operating system: memory, the disk cache and DLPack capsules."""
