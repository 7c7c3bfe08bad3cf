"""The run folder: checkpoints, metrics and their copy in W&B."""
