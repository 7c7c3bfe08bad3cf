"""Time hypexp's Poincaré ResNet beside HypLL's and beside its Euclidean twin."""

from hypexp.kernels.threads import sleep_when_idle

# As the `hypexp` command does, before anything imports PyTorch.
sleep_when_idle()
