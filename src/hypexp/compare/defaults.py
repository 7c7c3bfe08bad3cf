"""Gives a comparison on the user's own photos a frozen pretrained backbone, unless a network was chosen."""

from collections.abc import Sequence

from hydra._internal.hydra import Hydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from hypexp.config.compare import words_of
from hypexp.errors import UserError
from hypexp.jobs.arguments import key_of
from hypexp.models.backbones.transformers_models import fetch_model

# docs/compare.md gives the measurements by which it was chosen.
BACKBONE = "facebook/dinov2-small"
PHOTOS = {"folder", "table"}
# Each of these says what network to train, or asks for training that a frozen backbone's features rule out.
_CHOICES = (
    "backbone", "recipe", "init", "experiment", "resume", "adversarial", "dataset.augment", "shrink_until",
    "backbone_lr_factor", "model.freeze", "model.pretrained", "model.widths", "model.depth", "model.stem",
)  # fmt: skip


def default_overrides(hydra: Hydra, overrides: Sequence[str]) -> list[str]:
    """Return the words that the command line gains."""
    typed = {key_of(word): word for word in overrides}
    readers = set(typed.get("dataset", "").partition("=")[2].split(","))
    if not readers <= PHOTOS or any(key in typed for key in _CHOICES):
        return []
    if "models" in typed and not _are_heads(hydra, typed["models"]):
        return []
    try:
        fetch_model(BACKBONE)
    except UserError as error:
        raise UserError(
            f"A comparison on your own images starts from the pretrained {BACKBONE}, which could not be "
            "downloaded.\nConnect to the Hugging Face Hub, or train from scratch with backbone=airbench"
        ) from error
    return [f"backbone=hf/{BACKBONE}", "recipe=frozen"]


def _are_heads(hydra: Hydra, models: str) -> bool:
    """Tell whether every listed model is a head that leaves the choice of its backbone open."""

    def composed(word: str) -> DictConfig:
        return hydra.config_loader.load_configuration("compare", [word], RunMode.RUN)

    try:
        for name, *words in map(words_of, composed(models).models):
            if (
                any(key_of(word) in _CHOICES for word in words)
                or composed(f"model={name}").model.network != "hybrid"
            ):
                return False
    except (HydraException, TypeError, ValueError):  # The comparison itself says what is wrong with the list.
        return False
    return True
