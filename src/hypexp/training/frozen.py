"""Training and testing a head on the cached features of a frozen backbone."""

from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from hypexp import registry
from hypexp.config.identity import Inputs, job_digest, result_settings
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


class HeadOnFeatures(Classifier):
    """What a classifier trains behind its frozen network. The two share those layers."""

    def features(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels)


class FrozenBackbone:
    def __init__(self, model: Classifier, backbone: Backbone, config: TrainConfig, info: DataInfo) -> None:
        self.model, self.backbone, self.config = model, backbone, config
        self.head = HeadOnFeatures(backbone.projection, model.head, [0.0], [1.0], model.temperature)
        self.head.to(model.mean.device)
        self.precision = fastest_precision(model.mean.device) if config.precision == "auto" else "float32"
        # Nothing of the head, the recipe or the seed: all those jobs share the features.
        # Nor of the code, since the cache is checked against what that computes.
        own = (f"model.{name}" for name in registry.get("backbone", str(config.backbone)).settings)
        settings = result_settings("train", asdict(config))
        keys = ("backbone", "dataset.mean", "dataset.std", *own)
        self.settings = {key: settings.get(key) for key in keys} | asdict(info.image_format)
        self.inputs = {"weights": digest_of_weights(backbone.network.state_dict())}

    def features_of(self, images: Images, digest: str, bfloat16: bool = False) -> FeatureSet:
        """Return the images' features, from the cache if it has them. `digest` stands for their content."""
        model, name = self.model, job_digest("features", self.settings, self.inputs | {"images": digest})
        return cached_features(
            Path(self.config.data_dir) / "cache" / "features" / f"{name}.npz",
            images,
            lambda pixels: self.backbone.unprojected((pixels - model.mean) / model.std),
            min(self.config.evaluation_batch_size(1), LARGEST_BATCH),
            model.mean.device,
            bfloat16,
        )

    def splits(self, images: Splits, digests: Inputs) -> Splits:
        """Return the splits with features in place of images. `digests` stands for their content.

        Only the training pool takes `self.precision`, so that a later command repeats the test's results.
        """
        assert images.pool
        self.pool, self.pool_digest = images.pool, digests["train"]
        # The whole pool, so that other draws share its features.
        pool = self.features_of(self.pool.images, self.pool_digest, self.precision == "bfloat16")
        if len(images.pool.validation):
            validation: Images | None = pool.take(images.pool.validation)
        else:
            validation = images.validation and self.features_of(images.validation, digests["validation"])
        test = None
        if images.test:
            test = replace(self.features_of(images.test, digests["test"]), groups=groups_of(images.test))
        return replace(
            images, train=pool.take(images.pool.train), validation=validation, test=test, pool=None
        )

    def bank(self) -> FeatureSet:
        """Return the training features for OOD scores, which are in float32 as in `hypexp ood`."""
        return self.features_of(self.pool.images, self.pool_digest).take(self.pool.train)


def frozen_backbone(model: Classifier, config: TrainConfig, splits: Splits) -> FrozenBackbone | None:
    """Return the backbone if its features can be cached, or else None, and log which it is."""
    backbone = model.backbone
    if not (isinstance(backbone, Backbone) and backbone.freeze):
        return None
    images = sum(len(each or ()) for each in (splits.train, splits.validation, splits.test))
    if obstacles := config.obstacles_to_cache():
        remedy = " ".join(obstacles)
        log(f"The frozen backbone runs on every batch. With {remedy}, its features are computed only once.")
    elif 4 * images * backbone.width > MAX_RESIDENT_BYTES:
        log("The frozen backbone runs on every batch, since its features would take more than 1 GiB.")
    else:
        log("The head trains on the frozen backbone's cached features, so no image is augmented.")
        return FrozenBackbone(model, backbone, config, splits.info)
    return None
