"""Heads that classify by the distance to a fixed point for each class."""
