"""Optimisers for parameters that are points of the Poincaré ball."""

from hypexp.optim.adam import RiemannianAdam

__all__ = ["RiemannianAdam"]
