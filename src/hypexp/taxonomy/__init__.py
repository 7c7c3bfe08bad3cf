"""Where a taxonomy of the classes comes from, and the heads and losses that use one."""
