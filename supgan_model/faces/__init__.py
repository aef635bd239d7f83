"""Finding, aligning and restoring faces."""
