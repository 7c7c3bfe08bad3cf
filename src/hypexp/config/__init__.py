"""Typed settings that validate themselves, and what makes two jobs the same."""
