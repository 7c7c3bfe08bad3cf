"""Fused operations, each with a plain backend and fast ones."""
