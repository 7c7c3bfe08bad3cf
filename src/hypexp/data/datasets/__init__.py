"""The published sets, and their downloads."""
