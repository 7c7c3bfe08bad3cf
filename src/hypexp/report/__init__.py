"""Presents what analysis/ found, as sentences, tables, figures, a page and a W&B dashboard."""
