"""How much an image is like the training images. Every score is float64, and higher means more like them."""
