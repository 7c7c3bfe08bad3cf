from dataclasses import asdict
from pathlib import Path

import pytest

from hypexp.config.data import DatasetSettings, training_sets
from hypexp.errors import UserError


@pytest.mark.parametrize("name", training_sets())
@pytest.mark.parametrize("channels", [None, 1, 3])
def test_recorded_settings_are_complete_and_read_back_unchanged(name, channels):
    settings = DatasetSettings(name, "images", channels=channels)
    assert len(settings.mean) == len(settings.std) == settings.channels
    assert settings.size and settings.augment and settings.path == str(Path.cwd() / "images")
    assert DatasetSettings(**asdict(settings)) == settings


def test_one_value_serves_every_channel():
    assert DatasetSettings("cifar10", mean=[0.5]).mean == [0.5] * 3


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("name", "cifar"),
        ("size", 0),
        ("size", 4096),
        ("channels", 4),
        ("mean", [127.5]),
        ("mean", [float("nan")]),
        ("mean", [0.5, 0.5]),
        ("std", [0.0]),
        ("std", []),
        ("augment", "flip"),
        ("val_fraction", 1.0),
        ("val_fraction", -0.1),
        ("test_fraction", -0.1),
        ("folds", 1),
        ("fold", 1),
        ("shots", -1),
        ("test_fraction", 20.0),
        ("limit", -1),
        ("workers", -1),
        ("split_seed", -1),
    ],
)
def test_a_senseless_value_is_refused_by_its_key(key, value):
    with pytest.raises(UserError, match=f"dataset.{key}"):
        DatasetSettings(**{key: value})


def test_a_folder_needs_its_path():
    with pytest.raises(UserError, match=r"dataset\.path"):
        DatasetSettings("folder")
