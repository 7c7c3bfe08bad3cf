"""Writes the parts of the manual that follow from the settings, from conf/ and from docs/results/."""
