"""Training and testing a head on the cached features of a frozen backbone."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from hypexp import registry
from hypexp.config.identity import job_digest, result_settings
from hypexp.config.train import TrainConfig
from hypexp.console import log
from hypexp.data.interface import DataInfo, Images, Splits, groups_of
from hypexp.data.loading.features import FeatureSet, cached_features
from hypexp.data.loading.placement import MAX_RESIDENT_BYTES
from hypexp.kernels.precision import fastest_precision
from hypexp.models.backbones.backbone import Backbone
from hypexp.models.classifier import Classifier
from hypexp.models.weights_folder import digest_of_weights

# A head's batches may be far larger than what the backbone can hold.
LARGEST_BATCH = 64
# A processor is a fifth faster on batches whose activations stay in its cache.
CPU_PIXELS = 8 * 224**2


class HeadOnFeatures(Classifier):
    """What a classifier trains behind its frozen network. The two share those layers."""

    def features(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels)


def head_of(model: Classifier) -> HeadOnFeatures:
    assert isinstance(model.backbone, Backbone)
    head = HeadOnFeatures(model.backbone.projection, model.head, [0.0], [1.0], model.temperature)
    return head.to(model.mean.device)


class FrozenBackbone:
    def __init__(self, model: Classifier, backbone: Backbone, config: TrainConfig, info: DataInfo) -> None:
        self.model, self.backbone, self.config = model, backbone, config
        self.head = head_of(model)
        # Among folds every image is a test image, and those are always in float32.
        is_free = config.precision == "auto" and not config.dataset.folds
        self.precision = fastest_precision(model.mean.device) if is_free else "float32"
        # Nothing of the head, the recipe or the seed: all those jobs share the features.
        # Nor of the code, since the cache is checked against what that computes.
        own = (f"model.{name}" for name in registry.get("backbone", str(config.backbone)).settings)
        settings = result_settings("train", asdict(config))
        keys = ("backbone", "dataset.mean", "dataset.std", *own)
        self.settings = {key: settings.get(key) for key in keys} | asdict(info.image_format)
        self.inputs = {"weights": digest_of_weights(backbone.network.state_dict())}
        self.batch_size = min(config.evaluation_batch_size(1), LARGEST_BATCH)
        if model.mean.is_cpu:
            self.batch_size = min(self.batch_size, max(1, CPU_PIXELS // info.size**2))

    def features_of(self, images: Images, digest: str, bfloat16: bool = False) -> FeatureSet:
        """Return the images' features, from the cache if it has them. `digest` stands for their content."""
        model, network = self.model, job_digest("features", self.settings, self.inputs)
        return cached_features(
            Path(self.config.data_dir) / "cache" / "features" / network / f"{digest}.npz",
            images,
            lambda pixels: self.backbone.unprojected((pixels - model.mean) / model.std),
            self.batch_size,
            model.mean.device,
            bfloat16,
        )

    def splits(self, images: Splits) -> Splits:
        """Return the splits with features in place of images.

        Only the training pool takes `self.precision`, so that a later command repeats the test's results.
        """
        pool, digests = images.pool, images.digests
        assert pool
        # The whole pool, so that other draws share its features.
        features = self.features_of(pool.images, pool.digest, self.precision == "bfloat16")

        def of_split(own: Images | None, rows: np.ndarray, name: str) -> FeatureSet | None:
            if own is None:
                return None
            found = features.take(rows) if len(rows) else self.features_of(own, digests[name])
            return replace(found, groups=groups_of(own))

        return replace(
            images,
            train=self._training_set(features, images),
            validation=of_split(images.validation, pool.validation, "validation"),
            test=of_split(images.test, pool.test, "test"),
            pool=None,
        )

    def bank(self, images: Splits) -> FeatureSet:
        """Return the training features for OOD scores, which are in float32 as in `hypexp ood`."""
        assert images.pool
        return self._training_set(self.features_of(images.pool.images, images.pool.digest), images)

    def _training_set(self, features: FeatureSet, images: Splits) -> FeatureSet:
        assert images.pool
        drawn, added = features.take(images.pool.train), images.pool.added
        return drawn.joined(self.features_of(added, images.digests["validation"])) if added else drawn


def fits_in_memory(backbone: Backbone, images: int) -> bool:
    return 4 * images * backbone.width <= MAX_RESIDENT_BYTES


def frozen_backbone(model: Classifier, config: TrainConfig, splits: Splits) -> FrozenBackbone | None:
    """Return the backbone if its features can be cached, or else None, and log which it is."""
    backbone = model.backbone
    if not (isinstance(backbone, Backbone) and backbone.freeze):
        return None
    images = sum(len(each or ()) for each in (splits.train, splits.validation, splits.test))
    if obstacles := config.obstacles_to_cache():
        remedy = " ".join(obstacles)
        log(f"The frozen backbone runs on every batch. With {remedy}, its features are computed only once.")
    elif not fits_in_memory(backbone, images):
        limit = f"{MAX_RESIDENT_BYTES / 2**30:g} GiB"
        log(f"The frozen backbone runs on every batch, since its features would take more than {limit}.")
    else:
        log("The head trains on the frozen backbone's cached features, so no image is augmented.")
        return FrozenBackbone(model, backbone, config, splits.info)
    return None
