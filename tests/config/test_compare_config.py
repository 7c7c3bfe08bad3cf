"""How a comparison's settings name its models."""

from dataclasses import asdict

import pytest

from hypexp.config.compare import CompareConfig
from hypexp.config.plain import from_plain

MODELS = ["euclidean", "euclidean loss=cpcc", "clipped_hnn c=0.1"]
LABELS = ["Flat", "With the tree", "Ball"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("euclidean  loss=cpcc", MODELS[1]),
        ("With the tree", MODELS[1]),
        ("clipped_hnn", MODELS[2]),
        ("Ball", MODELS[2]),
    ],
)
def test_a_model_is_named_by_its_entry_its_label_or_a_name_of_its_own(typed, meant):
    config = CompareConfig(models=MODELS, labels=LABELS, baseline=typed, contrast=[typed, "Flat"])
    resumed = from_plain(CompareConfig, asdict(config))
    for each in (config, resumed):
        assert (each.baseline, each.contrast) == (meant, [meant, "euclidean"])
