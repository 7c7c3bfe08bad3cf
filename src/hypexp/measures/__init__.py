"""A model and labelled images → what it makes of each image, and how well it is calibrated."""
