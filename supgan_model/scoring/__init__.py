"""The scores of a whole set."""
