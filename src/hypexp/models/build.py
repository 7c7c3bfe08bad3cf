"""Builds a classifier from its settings: calls the chosen components, and checks what they return."""

import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hypexp import registry
from hypexp.checks import require
from hypexp.config.train import TrainConfig
from hypexp.data.interface import DataInfo
from hypexp.errors import UserError
from hypexp.kernels.backend import use_kernels
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.classifier import Classifier
from hypexp.models.heads import fit_points_to_clip
from hypexp.models.modes import evaluating
from hypexp.models.reuse import load_once
from hypexp.models.weights_folder import digest_of_weights_folder
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import Head, ModuleHead
from hypexp.registry import Component
from hypexp.registry.outputs import blamed_on, require_shape, require_type
from hypexp.trees.taxonomy import Taxonomy, taxonomy_of

# Not 1, which hides a lost batch axis.
TRIAL_BATCH = 2
# A coin that is tossed once a batch could fall alike a few times.
MOST_REPEATS = 16


def build_model(
    config: TrainConfig, info: DataInfo, fetch_weights: bool = True, restoring: bool = False
) -> Classifier:
    """Build the classifier that the settings describe.

    `fetch_weights=False` skips the pretrained weights, and `restoring` all that a checkpoint will fill.
    """
    model = _Builder(config, info, fetch_weights and not restoring, restoring).classifier()
    require(
        any(parameter.requires_grad for parameter in model.parameters()),
        "This model has nothing to train. Add model.embedding_dim=64, or pass model.freeze=false.",
    )
    return model


def taxonomy_for_components(config: TrainConfig, info: DataInfo | None) -> Taxonomy | None:
    """Return the tree that a model or a loss is given, which taxonomy.shuffle may have shuffled."""
    taxonomy = taxonomy_of(info) if info else None
    return taxonomy.shuffled(config.seed) if taxonomy and config.taxonomy.shuffle else taxonomy


class _Builder:
    def __init__(self, config: TrainConfig, info: DataInfo, fetch_weights: bool, restoring: bool) -> None:
        self.config, self.info, self.classes = config, info, len(info.classes)
        self.images = _noise(TRIAL_BATCH, info.channels, info.size, info.size)
        # A saved run opens as it is.
        self.may_be_random = restoring or config.model.allow_random
        self.curvature = Curvature(config.c, config.model.learn_c)  # Every component shares this one.
        self.inputs: dict[str, Any] = {
            "channels": info.channels,
            "size": info.size,
            "num_classes": self.classes,
            "taxonomy": taxonomy_for_components(config, info),
            "info": info,
            "curvature": self.curvature,
            "fetch_weights": fetch_weights,
            "restoring": restoring,
        }

    def classifier(self) -> Classifier:
        component = registry.get("network", self.config.model.network)
        built = self._call(component, name=self.config.model.network, backbone=self.backbone, head=self.head)
        if isinstance(built, Classifier):
            self._try(component, built, self.images.sigmoid(), (TRIAL_BATCH, self.classes))
            return built
        body, head = built if isinstance(built, tuple) and len(built) == 2 else (built, nn.Identity())
        head = self._as_head(component, head, self._width(component, body), None)
        return Classifier(body, head, self.info.mean, self.info.std, self.config.model.temperature)

    def backbone(self) -> Backbone:
        name, model = str(self.config.backbone), self.config.model
        component = registry.get("backbone", name)
        is_fixed = model.freeze and model.pretrained and model.network == "hybrid" and not model.allow_random
        if is_fixed and component.built_in and self.inputs["fetch_weights"]:
            key = repr((name, self.images.shape, [getattr(model, each) for each in component.settings]))
            key += digest_of_weights_folder(self.config)
            network = load_once(key, lambda: self._call(component, name=name))
        else:
            network = self._call(component, name=name)
        width = self._width(component, network)
        return Backbone(network, width, model.embedding_dim, model.freeze, component.traits["channels_last"])

    def head(self, body: nn.Module) -> Head:
        model = self.config.model
        component = registry.get("head", model.head)
        width = self._width(registry.get("network", model.network), body)
        curvature = self.curvature if component.takes("curvature") else None
        head = self._as_head(component, self._call(component, in_features=width), width, curvature)
        head.clip_radius = self.config.r if model.clip else None
        has_free_points = vars(model).get("point_limit") == 0  # as in the clipped paper
        if self.config.optimizer == "sgd" and not has_free_points:
            fit_points_to_clip(head)
        return head

    def _call(self, component: Component, **inputs: Any) -> Any:
        with blamed_on(component):
            return component.bind(self.config.model, self.config)(**self.inputs, **inputs)

    def _width(self, component: Component, body: nn.Module) -> int:
        if isinstance(body, Backbone):
            return body.out_features
        return self._try(component, body, self.images, (TRIAL_BATCH, "features")).shape[1]

    def _as_head(
        self, component: Component, module: nn.Module, width: int, curvature: Curvature | None
    ) -> Head:
        require_type(component, module, nn.Module, "a torch.nn.Module")
        head = module if isinstance(module, Head) else ModuleHead(module, width, self.classes, curvature)
        self._try(component, head, _noise(TRIAL_BATCH, width), (TRIAL_BATCH, self.classes))
        return head

    def _try(
        self, component: Component, module: nn.Module, inputs: Tensor, expected: tuple[int | str, ...]
    ) -> Tensor:
        """Return the module's output in evaluation mode, which changes nothing in it and must repeat."""
        require_type(component, module, nn.Module, "a torch.nn.Module")
        with evaluating(module), torch.no_grad(), use_kernels("torch"), blamed_on(component, inputs.shape):
            before = torch.get_rng_state()
            outputs = require_shape(component, module(inputs.clone()), expected)
            # A built-in component could only draw from torch's generator. A plugin may have any other.
            suspect = not (component.built_in and torch.equal(before, torch.get_rng_state()))
            if suspect and not self.may_be_random and not _repeats(module, inputs, outputs):
                name = self.config.backbone if component.kind == "backbone" else component.name
                raise UserError(
                    f"The {component.kind} {name} is random in evaluation mode, so one image would get "
                    "different answers.\n"
                    "Let it draw only while it trains, or accept that with model.allow_random=true"
                )
        return outputs


def _noise(*shape: int) -> Tensor:
    """Return a fixed input that is not all zeros, which dropping or shuffling would leave as they are."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _repeats(module: nn.Module, inputs: Tensor, outputs: Tensor) -> bool:
    """Tell whether the module gives these outputs again. One that draws numbers gets more tries."""
    with torch.random.fork_rng(devices=[]):
        for _ in range(MOST_REPEATS):
            before = _global_generators()
            if not torch.allclose(module(inputs.clone()), outputs, rtol=1e-4, atol=1e-6, equal_nan=True):
                return False
            if before == _global_generators():
                break
    return True


def _global_generators() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))
