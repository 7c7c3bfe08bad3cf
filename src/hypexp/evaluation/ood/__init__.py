"""Measures how well a model detects out-of-distribution images."""
