"""One file for each command that is a job. Its `run` takes the valid settings and the run to write to."""
