"""Turns a command and its overrides into jobs, and runs each in a folder of its own."""
