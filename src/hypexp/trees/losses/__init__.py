"""Losses that give any model the taxonomy."""
