"""The layer's Triton form."""
