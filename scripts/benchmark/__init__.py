"""Time hypexp's hyperbolic networks beside their Euclidean twins, and beside HypLL."""

from hypexp.kernels.threads import sleep_when_idle

# As the `hypexp` command does, before anything imports PyTorch.
sleep_when_idle()
