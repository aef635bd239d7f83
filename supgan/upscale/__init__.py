"""Enlarging pictures and files."""
