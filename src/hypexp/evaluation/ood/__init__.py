"""A model and images → out-of-distribution metrics."""
