"""Fused operations, each in a plain form and in fast ones."""
