"""Trees over classes: where they come from, their embeddings, and the heads and losses that use them."""
