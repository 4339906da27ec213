"""What every CPU kernel is made of: parameters, tiles, and expressions over those."""
