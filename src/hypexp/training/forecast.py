"""Tells the user, soon after the start, that a job will take hours, and what would be quicker."""

import time

from hypexp.config.train import TrainConfig
from hypexp.console import log
from hypexp.training.schedule import SHRUNK_SIDE, image_side

# The first steps compile kernels, and are not timed.
UNTIMED_STEPS = 2
TIMED_SECONDS = 10
HOUR = 3600


class Forecast:
    """Times the first seconds of training. Call `after_step` once for each step."""

    def __init__(self, config: TrainConfig, epochs_done: int, steps_per_epoch: int) -> None:
        self.config = config
        # What is left, counted in steps like the first. Those on full images take longer than shrunken ones.
        self.steps: float = (config.epochs - epochs_done) * steps_per_epoch
        if image_side(config, epochs_done * steps_per_epoch, steps_per_epoch) is not None:
            full_steps = (1 - config.shrink_until) * config.epochs * steps_per_epoch
            self.steps += full_steps * (SHRUNK_SIDE**-2 - 1)
        self.steps_done, self.started, self.is_made = 0, 0.0, False

    def after_step(self) -> None:
        self.steps_done += 1
        if self.steps_done <= UNTIMED_STEPS:
            self.started = time.monotonic()
            return
        seconds = time.monotonic() - self.started
        if self.is_made or seconds < TIMED_SECONDS:
            return
        self.is_made = True
        hours = seconds / (self.steps_done - UNTIMED_STEPS) * (self.steps - self.steps_done) / HOUR
        if hours >= 1:
            log(f"At this speed, training will take about {hours:.1f} hours. {quicker_recipe(self.config)}")


def quicker_recipe(config: TrainConfig) -> str:
    """Return a sentence that names the settings which would reach a good model sooner."""
    if config.model.pretrained and not config.on_cached_features:
        return "recipe=frozen trains only the head, which is much quicker."
    if config.model.network in ("poincare", "lorentz_resnet"):
        return "model=poincare_airbench recipe=fast reaches a good hyperbolic network much sooner."
    if config.backbone is None and config.model.network != "poincare_airbench":
        return "model=euclidean recipe=fast reaches a good model much sooner."
    uses_airbench = config.backbone in (None, "airbench")
    if config.on_cached_features or (uses_airbench and config.optimizer == "muon"):
        return "Fewer epochs would be quicker."
    return "recipe=fast, with its own backbone and optimiser, reaches a good model much sooner."
