"""Test and time hypexp on this machine's GPU, in ten minutes and with no download."""
