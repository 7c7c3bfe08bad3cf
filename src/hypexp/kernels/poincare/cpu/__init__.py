"""The Poincaré layer compiled for the CPU. Feature maps are channels first, so that lanes are pixels."""
