"""Readers of folders, tables, arrays and Datasets. Each lists its images, with labels, splits and groups."""
