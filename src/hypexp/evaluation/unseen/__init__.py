"""Few-shot learning and retrieval, which judge a model by the distances between its embeddings."""
