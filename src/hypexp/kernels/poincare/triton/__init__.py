"""The layer's Triton backend."""
