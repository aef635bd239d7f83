"""Which pictures a set has, and which belong together."""
