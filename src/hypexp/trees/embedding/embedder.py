"""Places the nodes of a hierarchy so that each is nearer to its ancestors than to any other node."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from hypexp.config.embed import EmbedConfig
from hypexp.console import progress_bar
from hypexp.errors import UserError
from hypexp.geometry import maps, mobius
from hypexp.optim.adam import adam_update
from hypexp.trees.embedding.batches import make_batches
from hypexp.trees.embedding.chart import BALL, Chart, chart_of, dot
from hypexp.trees.embedding.loss import Objective
from hypexp.trees.embedding.sampling import Sampler
from hypexp.trees.hierarchy import Hierarchy

# At this distance from the origin, float64 still places a point to within 1e-5.
MAX_RADIUS = 25.0
START_SPREAD = 1e-3
# Adam's. Short memories: a node's hard negatives, and so its gradient, change within a few steps.
BETAS, EPSILON = (0.5, 0.9), 1e-12


class Stage(NamedTuple):
    burning_in: bool
    lr: float
    radius: float


def stage_at(config: EmbedConfig, step: int) -> Stage:
    """Return a step's rate and radius. Far out, directions barely change, so the radius grows slowly."""
    done = step / (config.epochs * config.steps_per_epoch)
    radius = 2 * config.r if config.geometry == "clipped" else math.inf
    if done < config.growth:
        start, end = cast(float, config.start_radius), cast(float, config.end_radius)
        radius = min(radius, start + (end - start) * done / config.growth)
    if done < config.burn_in:
        return Stage(True, config.lr * config.burn_in_rate, radius)
    return Stage(False, config.lr * (1 - done) / (1 - config.burn_in), radius)


def first_offsets(hierarchy: Hierarchy, config: EmbedConfig) -> np.ndarray:
    """Return the starting offsets from the origin. `init=tree` gives each branch a wedge of its own."""
    size = len(hierarchy)
    offsets = np.random.default_rng(config.seed).uniform(-1, 1, (config.dim, size)) * START_SPREAD
    if config.init == "tree":
        below = hierarchy.descendant_counts
        angles = 2 * np.pi * (np.arange(size) + below / 2) / size
        rim = min(stage_at(config, 0).radius, cast(float, config.start_radius)) * config.unit
        radii = min(rim, MAX_RADIUS) * (1 - np.log1p(below) / np.log(size))
        offsets[:2] += radii * np.stack([np.cos(angles), np.sin(angles)])
    return offsets


class Embedder:
    """Trains a point for each node, in flat space or in the ball. `geometry=lorentz` trains in the ball too.

    A tangent vector is written in an orthonormal frame, which is the origin's carried out along the radius.
    Its Euclidean norm is then its length.
    """

    def __init__(self, hierarchy: Hierarchy, config: EmbedConfig, device: torch.device) -> None:
        self.config, self.curved = config, config.geometry != "euclidean"
        self.batches = make_batches(hierarchy, config.dim, config.negatives + config.rivals, device)
        self.sampler = Sampler(len(hierarchy), config.rivals, torch.Generator(device))
        self.ranked_nodes = int(np.count_nonzero(hierarchy.ancestor_counts))
        offsets = torch.from_numpy(first_offsets(hierarchy, config)).to(device)
        self.points = BALL.expmap0(offsets.T / 2).T if self.curved else offsets  # (dim, nodes)
        self.momentum, self.variance = torch.zeros_like(offsets), torch.zeros_like(offsets[0])
        self.steps = 0

    @property
    def epochs_done(self) -> int:
        return self.steps // self.config.steps_per_epoch

    def chart(self) -> Chart:
        return chart_of(self.points, self.curved)

    def radii(self) -> Tensor:
        """Return each point's distance from the origin."""
        if not self.curved:
            return self.points.norm(dim=0)
        return BALL.dist(self.points.T, torch.zeros_like(self.points.T)) / self.config.unit

    def train_epoch(self) -> float:
        """Train one epoch and return its mean loss. Its number seeds its draws, so resuming repeats them."""
        seed = np.random.SeedSequence([self.config.seed, self.epochs_done]).generate_state(1)
        self.sampler.generator.manual_seed(int(seed[0]))
        first = self.steps + 1
        title = f"Epoch {self.epochs_done + 1}/{self.config.epochs}"
        with progress_bar() as bar:
            steps = bar.track(range(self.config.steps_per_epoch), description=title)
            losses = torch.stack([self.step() for _ in steps]).cpu()
        sound = torch.cat([losses.isfinite(), self.points.isfinite().all().cpu()[None]])
        if not sound.all():
            step = first + min(int(sound.int().argmin()), len(losses) - 1)
            raise UserError(
                f"Training turned NaN or infinite at step {step}, and nothing from that epoch was saved. "
                "Lower lr, or raise temperature."
            )
        return losses.mean().item()

    def step(self) -> Tensor:
        """Update the points from every edge, and return the loss. Nothing here waits for the device."""
        config, sampler = self.config, self.sampler
        stage = stage_at(config, self.steps)
        objective = Objective(self.points, self.curved, cast(float, config.temperature) * config.unit)
        for batch in self.batches:
            if stage.burning_in or not config.rivals:
                objective.add(batch, sampler.uniform(batch, config.negatives + config.rivals))
                continue
            hard = sampler.hard_negatives[:, batch.span]
            squared_chords = objective.add(batch, torch.cat([hard, sampler.uniform(batch, config.negatives)]))
            candidates = sampler.candidates(batch)
            candidate_chords = objective.squared_chords(batch, candidates)
            sampler.keep_nearer(batch, squared_chords[: len(hard)], candidates, candidate_chords)
        self.update(objective.gradient(), stage.lr * config.unit, stage.radius * config.unit)
        return objective.loss / self.ranked_nodes

    def update(self, gradient: Tensor, lr: float, radius: float) -> None:
        """Take a step of Riemannian Adam that ends within `radius` of the origin."""
        self.steps += 1
        moments = self.momentum, self.variance
        step = adam_update(moments, gradient, dot(gradient, gradient), self.steps, lr, BETAS, EPSILON)
        if self.curved:
            # x ⊕ exp₀(step/2), since λ is 2 at the origin. The frame turns by the gyration of the two.
            # BALL's own methods would project each result, which slows training by half.
            start, c = self.points.T, self.points.new_ones(())
            offset = maps.expmap0(step.T / 2, c)
            self.momentum = mobius.gyration(start, offset, self.momentum.T, c).T
            moved, limit = mobius.add(start, offset, c), math.tanh(min(radius, MAX_RADIUS) / 2)
        else:
            moved, limit = (self.points + step).T, radius
        self.points = moved.T if limit == math.inf else BALL.clip(moved, limit).T

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, **{key: value.cpu() for key, value in self._tensors().items()}}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for key, tensor in self._tensors().items():
            tensor.copy_(state[key])

    def _tensors(self) -> dict[str, Tensor]:
        return {
            "coordinates": self.points,
            "momentum": self.momentum,
            "variance": self.variance,
            "hard_negatives": self.sampler.hard_negatives,
        }
