from dataclasses import asdict
from pathlib import Path

import pytest

from hypexp.config.ood import OodSettings
from hypexp.errors import UserError


def test_named_sets_default_to_those_of_the_data_set():
    far = ["svhn", "textures", "places365", "lsun_crop", "lsun_resize", "isun"]
    assert OodSettings("default").named_sets("cifar10") == [*far, "cifar100"]
    assert OodSettings("default").named_sets("mnist") == ["fashion_mnist"]
    assert OodSettings("default", sets="isun").named_sets("cifar10") == ["isun"]
    assert OodSettings("folder", path="cats").named_sets("cifar10") == []


def test_completed_settings_read_back_unchanged():
    settings = OodSettings("folder", path=2024)
    assert settings.path == [str(Path.cwd() / "2024")]
    assert OodSettings(**asdict(settings)) == settings


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ({"name": "folder"}, "ood.path=FOLDER"),
        ({"path": "cats"}, "ood=folder"),
        ({"name": "default", "sets": ["svhm"]}, "Choose from: .*svhn"),
        ({"name": "default", "sets": ["svhn", "svhn"]}, "twice"),
        ({"name": "default", "temperature": 0}, "ood.temperature"),
        ({"name": "default", "repeats": 0}, "ood.repeats"),
        ({"name": "default", "bank": 5, "neighbours": 10}, "ood.neighbours"),
    ],
)
def test_a_bad_setting_is_named(values, phrase):
    with pytest.raises(UserError, match=phrase):
        OodSettings(**values)
