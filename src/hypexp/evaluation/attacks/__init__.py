"""A model and images → robust accuracy."""
