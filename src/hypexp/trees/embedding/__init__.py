"""Gives each node of a tree a point, in flat or hyperbolic space."""
