"""The built-in data sets. Each is found under data_dir in torchvision's layout, or downloaded."""
