"""Pictures, and how they are decoded, resized and augmented."""
