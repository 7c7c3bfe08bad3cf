"""Measures a model's accuracy under attack."""
