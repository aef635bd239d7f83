"""The ways to run one tile."""
