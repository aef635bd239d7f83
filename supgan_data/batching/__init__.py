"""From a dataset to the pairs of each step."""
